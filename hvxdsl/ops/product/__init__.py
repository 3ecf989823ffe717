"""The matrix product under matmul, convolution and attention: packing, microkernels and their nest."""
