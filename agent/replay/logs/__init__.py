"""Logs as people save them, turned into frames.

`open_table` gives a file's cells in blocks, `survey` finds what each column holds, `Layout` says which
columns are channels and labels, and `LogStream` reads them all as batches of frames.
"""
