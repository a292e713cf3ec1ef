"""The command line. It only parses, calls and prints."""

from axtwin.cli.entry import main

__all__ = ["main"]
