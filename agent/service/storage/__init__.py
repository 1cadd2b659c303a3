"""Saving the monitors to disk, and bringing them back."""
