"""Models in memory: types, nodes, bodies, and their meaning in ONNX operators. No file is touched here."""
