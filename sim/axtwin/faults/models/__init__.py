"""Fault models, fault lists and seeded sampling. This package does not import torch."""
