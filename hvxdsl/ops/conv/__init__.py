"""Convolution: one nest of loops, the arithmetic that fills it in, and the search for its sizes."""
