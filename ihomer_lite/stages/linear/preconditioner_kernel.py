"""The direction in which the leaves and the network step: the row times the features' inverse covariance.

Sensors are strongly correlated, and a fault often lies in the small difference between two. Plain gradient
steps take very long to find that; these treat every direction alike.
"""

import cython

from ihomer_lite.state import Arrays, Axis, Field, FieldTable, scratch

#: With more features the matrix costs more than it gains, and the step is the row itself.
WIDEST = 100


def fields(features: Axis) -> FieldTable:
    lines, width = features if features <= WIDEST else 0, -(-features // 16) * 16
    return {"row.step": scratch("f4", width), "steps.inverse": Field("f4", (lines, width), -1e9, 1e9)}


@cython.final
@cython.cclass
class Preconditioner:
    z: cython.float[::1]
    step: cython.float[::1]
    inverse: cython.float[:, ::1]

    def __init__(self, arrays: Arrays) -> None:
        self.z, self.step, self.inverse = arrays["row.z"], arrays["row.step"], arrays["steps.inverse"]

    def aim(self) -> None:
        """``row.z`` to ``row.step``."""
        if not self.inverse.shape[0]:
            for feature in range(self.z.shape[0]):
                self.step[feature] = self.z[feature]
            return
        totals = cython.declare(cython.float[16])
        for first in range(0, self.step.shape[0], 16):
            for lane in range(16):
                totals[lane] = 0
            for feature in range(self.z.shape[0]):
                line, value = cython.address(self.inverse[feature, first]), self.z[feature]
                if value:  # the test also makes the compiler vectorise across lanes, not features
                    for lane in range(16):
                        totals[lane] += value * line[lane]
            for lane in range(16):
                self.step[first + lane] = totals[lane]
