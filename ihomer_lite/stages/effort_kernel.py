"""How much rehearsing and regrowing each labelled row pays for.

A surprising row earns much and an expected one little, so a healthy machine costs almost nothing to follow.
Effort is counted in rows and never in time, so runs repeat exactly.
"""

import cython

from ihomer_lite.state import Arrays, Field, Table

#: Rehearsals that every row earns, that a complete surprise adds, and the most that one row performs.
STEADY_REHEARSALS = cython.declare(cython.double, 0.5)
SURPRISE_REHEARSALS = cython.declare(cython.double, 150)
MOST_REHEARSALS = cython.declare(cython.int, 4)
#: While few rows have been learnt each matters more, and it is rehearsed this much more.
YOUNG_ROWS = cython.declare(cython.double, 1000)
YOUNG_REHEARSALS = cython.declare(cython.double, 32)
#: Work on the rebuilt trees that every row earns, that a surprise adds, and the most that one row is paid.
STEADY_WORK = cython.declare(cython.double, 100)
SURPRISE_WORK = cython.declare(cython.double, 50000)
YOUNG_WORK = cython.declare(cython.double, 6000)
MOST_WORK = cython.declare(cython.double, 1500)
#: Rows over which what has been earned can be saved up.
SAVING_ROWS = cython.declare(cython.double, 200)
#: A row out of order comes from a rare late label, and few may follow it. It always gets this much.
LATE_REHEARSALS = cython.declare(cython.int, 10)
LATE_WORK = cython.declare(cython.double, 4000)


def fields() -> Table:
    return {
        "effort.rehearsals": Field("f8", (1,), 0, 1e9),
        "effort.work": Field("f8", (2,), -1e9, 1e9),  # earned, and paid toward the next tree
    }


@cython.final
@cython.cclass
class Effort:
    rehearsals: cython.double[::1]
    work: cython.double[::1]
    learnt: cython.longlong[::1]

    def __init__(self, arrays: Arrays) -> None:
        self.rehearsals, self.work = arrays["effort.rehearsals"], arrays["effort.work"]
        self.learnt = arrays["stream.learnt"]

    def rehearsals_due(self, surprise: cython.double, in_order: cython.bint) -> cython.int:
        if not in_order:
            return LATE_REHEARSALS
        most: cython.double = MOST_REHEARSALS + YOUNG_REHEARSALS * self.youth()
        earned = self.rehearsals[0] + STEADY_REHEARSALS + SURPRISE_REHEARSALS * surprise * surprise
        due = cython.cast(cython.int, min(earned, most))
        self.rehearsals[0] = min(earned - due, SAVING_ROWS * most)
        return due

    def tree_due(self, surprise: cython.double, in_order: cython.bint, reliance: cython.double) -> bool:
        """``reliance``, from 0 to 1, is how much the predictions lean on the rebuilt trees."""
        most: cython.double = MOST_WORK * reliance + YOUNG_WORK * self.youth()
        earned = self.work[0] + STEADY_WORK + SURPRISE_WORK * surprise * surprise
        paid = min(earned, most)
        self.work[0] = min(earned - paid, SAVING_ROWS * most)
        self.work[1] += paid if in_order else max(paid, LATE_WORK)
        return self.work[1] > 0

    @cython.cfunc
    def youth(self) -> cython.double:
        share: cython.double = YOUNG_ROWS / (YOUNG_ROWS + self.learnt[0])
        return share * share

    def spend(self, work: cython.double) -> None:
        self.work[1] = max(self.work[1] - work, -1e9)

    def grant(self, work: cython.double) -> None:
        """Pay at once for trees that must be regrown, which happens at one a row."""
        self.work[1] = max(self.work[1], work)
