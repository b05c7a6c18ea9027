"""Benchmarks of netferry beside pnnx, paddle2onnx and torch.onnx.export."""
