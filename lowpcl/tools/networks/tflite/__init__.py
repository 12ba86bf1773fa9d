"""The .tflite format, and all conventions that are TFLite's own."""
