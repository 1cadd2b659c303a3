"""The ihomer service and command."""

__version__ = "0.1.0"
