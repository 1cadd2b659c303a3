"""How much rehearsing and regrowing each labelled row brings about.

A surprising row asks for much and an expected one for little, so a healthy machine costs almost nothing to
follow. What is asked for is paid from an allowance that fills steadily, so a rare fault is learnt at once
and a noisy stream stays fast. Work is counted in rows and never in time, so runs repeat exactly.
"""

import cython

from ihomer_lite.state import Arrays, Field, FieldTable

#: Rehearsals that every row asks for, that a complete surprise adds, and that each row adds to the allowance.
STEADY_REHEARSALS = cython.declare(cython.double, 0.4)
SURPRISE_REHEARSALS = cython.declare(cython.double, 120)
REHEARSAL_ALLOWANCE = cython.declare(cython.double, 2)
#: The most that one row performs.
MOST_REHEARSALS = cython.declare(cython.double, 32)
#: The same three for work on the rebuilt trees, in the units that ``Forest.regrow`` returns.
STEADY_WORK = cython.declare(cython.double, 40)
SURPRISE_WORK = cython.declare(cython.double, 40000)
WORK_ALLOWANCE = cython.declare(cython.double, 900)
#: The rebuilt trees get their whole allowance at this weight in the mix, and never under a fifth.
FULL_RELIANCE = cython.declare(cython.double, 0.5)
#: While few rows have been learnt each matters more, and the allowances are this much larger.
YOUNG_ROWS = cython.declare(cython.double, 1000)
YOUNG_REHEARSALS = cython.declare(cython.double, 32)
YOUNG_WORK = cython.declare(cython.double, 3500)
#: Rows over which an allowance, or a request, can be saved up.
SAVING_ROWS = cython.declare(cython.double, 1500)
#: A row out of order comes from a rare late label, and few may follow it. It always gets this much.
LATE_REHEARSALS = cython.declare(cython.int, 10)
LATE_WORK = cython.declare(cython.double, 4000)


def fields() -> FieldTable:
    return {
        "effort.accounts": Field("f8", (2, 2), 0, 1e9),  # for rehearsals and for work: requested, allowed
        "effort.paid": Field("f8", (2,), -1e9, 1e9),  # toward the next tree; the last tree's cost
    }


@cython.final
@cython.cclass
class WorkBudget:
    accounts: cython.double[:, ::1]
    paid: cython.double[::1]
    learnt: cython.longlong[::1]

    def __init__(self, arrays: Arrays) -> None:
        self.accounts, self.paid = arrays["effort.accounts"], arrays["effort.paid"]
        self.learnt = arrays["stream.learnt"]

    def rehearsals_due(self, surprise: cython.double, in_order: cython.bint) -> cython.int:
        if not in_order:
            return LATE_REHEARSALS
        request = STEADY_REHEARSALS + SURPRISE_REHEARSALS * surprise * surprise
        return self.draw(0, request, REHEARSAL_ALLOWANCE + YOUNG_REHEARSALS * self.youth(), MOST_REHEARSALS)

    def tree_due(self, surprise: cython.double, in_order: cython.bint, reliance: cython.double) -> bool:
        """``reliance`` is the rebuilt trees' weight in the mix."""
        work: cython.double = LATE_WORK
        if in_order:
            allowance = (
                WORK_ALLOWANCE * min(max(reliance / FULL_RELIANCE, 0.2), 1) + YOUNG_WORK * self.youth()
            )
            work = self.draw(1, STEADY_WORK + SURPRISE_WORK * surprise * surprise, allowance, 1e6)
        self.paid[0] = min(self.paid[0] + work, 1e9)
        return self.paid[0] > 0

    def spend(self, work: cython.double) -> None:
        self.paid[0], self.paid[1] = max(self.paid[0] - work, -1e9), min(work, 1e9)

    def grant(self, trees: cython.int) -> None:
        """Pay at once for trees that must be regrown."""
        self.paid[0] = min(max(self.paid[0], trees * self.paid[1]), 1e9)

    @cython.cfunc
    def draw(
        self, account: cython.int, request: cython.double, allowance: cython.double, most: cython.double
    ) -> cython.int:
        balances = cython.address(self.accounts[account, 0])
        requested: cython.double = min(balances[0] + request, SAVING_ROWS * allowance)
        allowed: cython.double = min(balances[1] + allowance, SAVING_ROWS * allowance)
        drawn = cython.cast(cython.int, min(requested, allowed, most))
        balances[0], balances[1] = requested - drawn, allowed - drawn
        return drawn

    @cython.cfunc
    def youth(self) -> cython.double:
        share: cython.double = YOUNG_ROWS / (YOUNG_ROWS + self.learnt[0])
        return share * share
