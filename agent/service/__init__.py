"""`ihomer run`: one event loop owns the monitors and the socket; threads read ports and write files.

A frame's way: `link` or a `feed` -> `intake` -> `asset` -> `reporter` -> `courier` (the outbox) -> `link`.
"""
