"""Reading, writing and running .tflite graphs, over either set of operations."""
