"""Joins a learner's probabilities with what the signatures say, and keeps a name from flickering."""

import cython
from cython.cimports.libc.math import sqrt

#: The rows over which a probability is smoothed.
SPAN = cython.declare(cython.double, 2)
#: A name that stands is kept down to this share of its threshold.
KEPT_TO = cython.declare(cython.double, 0.6)
#: After so many rows it also outlasts an unknown trouble that joins it, while its own symptoms do.
ESTABLISHED = cython.declare(cython.double, 24)
#: Where neither signature speaks, the learner's opinion still ranks the faults.
LEAST_SHARE = cython.declare(cython.double, 0.2)
#: A learner is unsure of a fault at a strength that it has not seen. It has been taught against any pair
#: that no order has reported, so it cannot veto one.
LEAST_SUPPORT = cython.declare(cython.double, 0.15)
LEAST_SUPPORT_OF_PAIR = cython.declare(cython.double, 0.75)
#: A row that continues a taught process is of a kind that the learner has seen, so its doubt counts more.
LEAST_SUPPORT_OF_PROCESS = cython.declare(cython.double, 0.07)


def name(
    by_process: cython.double[:, ::1],
    fits: cython.double[::1],
    by_direction: cython.double[:, :, ::1],
    counted: cython.uchar[::1],
    columns: cython.Py_ssize_t[::1],
    threshold: cython.double,
    state: cython.double[:, ::1],
    probabilities: cython.double[:, ::1],
    decisions: cython.uchar[:, ::1],
) -> None:
    """Replace the learner's `probabilities` and `decisions` in `columns`, one for each of the faults.

    The first three have only the `counted` rows. `state` is each fault's last probability, and for
    how many rows its name has stood.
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
                support: cython.double = sqrt(LEAST_SUPPORT + (1 - LEAST_SUPPORT) * learnt)
                exact: cython.double = LEAST_SUPPORT_OF_PROCESS + (1 - LEAST_SUPPORT_OF_PROCESS) * learnt
                exact = max(sqrt(exact * by_process[taken, label]), LEAST_SHARE * learnt)
                rough: cython.double = max(
                    by_direction[taken, 0, label] * support,
                    by_direction[taken, 1, label] * max(support, LEAST_SUPPORT_OF_PAIR),
                )
                rough *= 1 - fits[taken]
                chance: cython.double = max(exact, rough)
                if state[1, label] >= ESTABLISHED and by_direction[taken, 2, label]:
                    chance = max(chance, threshold)
                state[0, label] += (chance - state[0, label]) / SPAN
                stands: cython.bint = state[0, label] > threshold * (KEPT_TO if state[1, label] else 1)
                state[1, label] = min(state[1, label] + 1, ESTABLISHED) if stands else 0
            probabilities[row, column], decisions[row, column] = state[0, label], state[1, label] > 0
        taken += counted[row]
