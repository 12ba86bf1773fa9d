"""The integer level: matrix products, and the kernels of the gemmlowp family around them."""
