"""Operators on the matrix unit. See docs/hmx.md."""
