"""Vectors, scalars and truth values, and the operations on them."""
