"""Write a model as an ONNX graph. Only `files` can be imported without the `onnx` package."""
