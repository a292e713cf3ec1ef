"""Weights on ReRAM crossbars with stuck cells, variation and finite converters."""
