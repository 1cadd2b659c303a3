"""How long a machine has left, in fixed memory: from the run-ups to past failures, or from a trend."""

from ihomer_lite.life.curves import Estimate
from ihomer_lite.life.forecast import Forecast
from ihomer_lite.life.run_ups import RunUps, run_up
from ihomer_lite.life.trail_kernel import Trail
from ihomer_lite.life.trend import time_to_limit

__all__ = ["Estimate", "Forecast", "RunUps", "Trail", "run_up", "time_to_limit"]
