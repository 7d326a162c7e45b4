"""What the import rules of `ai.onnx.ml` share."""
