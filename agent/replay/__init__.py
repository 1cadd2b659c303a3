"""Recorded logs through the same monitor as the service, with scores."""
