"""ONNX files. Only `load` can be imported without the onnx package."""
