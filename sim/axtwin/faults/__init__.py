"""Faults in a network's stored parameters.

Each subpackage imports only those before it: `models`, `graph`, `engine`, `memory`, `crossbar`.
"""
