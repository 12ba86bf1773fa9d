"""Layers from float32 to float32, which keep their weights as floats or as integers."""
