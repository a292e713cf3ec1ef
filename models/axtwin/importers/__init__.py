"""Importers that convert ONNX, TFLite and torch models to a `FloatGraph`."""
