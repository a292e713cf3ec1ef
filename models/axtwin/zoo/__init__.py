"""Networks by name, and resolving a network source to a file or a torch module."""

from axtwin.zoo.loader import NetworkSource

__all__ = ["NetworkSource"]
