"""Compilation of a network into the accelerator's DRAM contents and instructions."""

from axtwin.compiler.program import Program

__all__ = ["Program"]
