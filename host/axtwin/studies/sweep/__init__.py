"""Accuracy, time and energy for each multiplier."""
