"""ONNX export and int8 quantization. Requires the `train` extra."""
