"""The ihomer service and command."""
