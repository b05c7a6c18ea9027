"""The command lines and functions of pnnx and paddle2onnx."""
