"""Exports a model folder to ONNX files."""
