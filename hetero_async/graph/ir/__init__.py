"""OpenVINO's operators, and the one table of what they mean in ONNX's."""
