"""A classifier as one ONNX file. It needs the `export` extra."""
