"""Run the node tests of the onnx package through netferry's ONNX reader."""
