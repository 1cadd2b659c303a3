"""Alarms on the logs of real machines, for the product and for simple peers."""

import os

# One thread, as in the agent, so that speeds compare. It must be set before NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
