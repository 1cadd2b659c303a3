"""`ihomer run`: one event loop owns the monitors and the socket; threads read ports and write files."""
