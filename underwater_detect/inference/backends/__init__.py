"""The OpenVINO, ONNX Runtime and torch backends, and the selection among them."""
