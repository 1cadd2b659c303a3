"""Bytes to readings: codecs and ports."""
