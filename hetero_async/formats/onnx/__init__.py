"""ONNX's protobufs and files, to and from a Model."""
