"""Bytes from a board, as frames: the text and binary codecs, and the serial port."""
