"""Post-training quantisation of a `FloatGraph` to an int8 `Network`."""
