"""Utilities shared by all axtwin packages: errors, file I/O, child processes and progress bars."""
