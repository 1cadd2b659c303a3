"""How well the alarms work on test rigs and on made-up machines, and what the baseline costs."""

import os

# One thread, as in the agent. It must be set before NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
