"""Operators whose results each depend on many values: pooling, means and softmax."""
