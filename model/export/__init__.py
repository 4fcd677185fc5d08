"""From a model folder to ONNX files."""
