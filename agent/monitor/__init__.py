"""One asset's logic, free of I/O: frames, labels and ticks in, events out."""
