"""Operators on tensors, written in the public language. Kernels are made of these."""
