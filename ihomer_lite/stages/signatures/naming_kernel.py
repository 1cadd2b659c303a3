"""Joins a learner's probabilities with what the signatures say, and keeps a name from flickering."""

import cython
from cython.cimports.libc.math import sqrt

#: The rows over which a probability is smoothed.
SPAN = cython.declare(cython.double, 2)
#: A name that stands is kept down to this share of its threshold.
KEPT_TO = cython.declare(cython.double, 0.6)
#: Where neither signature speaks, the learner's opinion still ranks the faults.
LEAST_CHANCE = cython.declare(cython.double, 0.001)
#: A learner knows no fault at a strength or in a company that it has not seen, so it cannot quite veto one.
LEAST_SUPPORT = cython.declare(cython.double, 0.1)


def name(
    by_process: cython.double[:, ::1],
    fits: cython.double[::1],
    by_direction: cython.double[:, ::1],
    counted: cython.uchar[::1],
    columns: cython.Py_ssize_t[::1],
    threshold: cython.double,
    state: cython.double[:, ::1],
    probabilities: cython.double[:, ::1],
    decisions: cython.uchar[:, ::1],
) -> None:
    """Replace the learner's `probabilities` and `decisions` in `columns`, one for each of the faults.

    The first three have only the `counted` rows. `state` is each fault's last probability and decision.
    """
    row: cython.Py_ssize_t
    label: cython.Py_ssize_t
    taken: cython.Py_ssize_t = 0
    for row in range(probabilities.shape[0]):
        for label in range(columns.shape[0]):
            column: cython.Py_ssize_t = columns[label]
            if column < 0:
                continue
            if counted[row]:
                learnt: cython.double = probabilities[row, column]
                exact: cython.double = sqrt(learnt * max(by_process[taken, label], LEAST_CHANCE))
                rough: cython.double = by_direction[taken, label] * (1 - fits[taken])
                rough *= sqrt(LEAST_SUPPORT + (1 - LEAST_SUPPORT) * learnt)
                state[0, label] += (max(exact, rough) - state[0, label]) / SPAN
                state[1, label] = state[0, label] > threshold * (KEPT_TO if state[1, label] else 1)
            probabilities[row, column], decisions[row, column] = state[0, label], state[1, label] > 0
        taken += counted[row]
