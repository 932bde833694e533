"""Models on disk: the model file, and ONNX export."""
