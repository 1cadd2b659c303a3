"""Which taught episode the latest rows continue, and whether they do so as its own rows did.

An episode is a sparse linear process: each channel's departure follows from a few other departures and
levels. A filter that seldom switches picks the likeliest. Some episode always is, so its errors must also
have the mean and the variance that they had in that episode: a calm trouble is no case of a wild one.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import NAN, exp, fabs, isnan, log, log1p, sqrt

#: Student's t, so that one odd row decides nothing.
FREEDOM = cython.declare(cython.double, 8)
#: A row's log-likelihood is divided by this, since a process fitted to one episode is overconfident.
TEMPERATURE = cython.declare(cython.double, 6)
SWITCHING = cython.declare(cython.double, 0.02)
#: The rows over which the errors' mean and variance are taken, and the largest error that counts in full.
SPAN = cython.declare(cython.double, 10)
LARGEST_ERROR = cython.declare(cython.double, 6)
#: Is added to each variance before they are compared.
LEAST_VARIANCE = cython.declare(cython.double, 0.1)
#: A level diverges beyond so many of its spreads in the episode.
REACH = cython.declare(cython.double, 3)
#: The mean square of the channels' divergences at which the fit is a half; more is allowed for few.
DIVERGENCE = cython.declare(cython.double, 0.45)
DIVERGENCE_OF_FEW = cython.declare(cython.double, 2.4)


@cython.final
@cython.cclass
class Processes:
    centres: cython.float[:, ::1]
    parents: cython.int[:, :, ::1]
    weights: cython.float[:, :, ::1]
    scales: cython.float[:, ::1]
    ranges: cython.float[:, ::1]
    usual: cython.float[:, ::1]
    faults: cython.float[:, ::1]
    log_scales: cython.double[:, ::1]
    values: cython.double[::1]
    doubts: cython.double[::1]
    errors: cython.double[:, ::1]
    scores: cython.double[::1]

    def __init__(self, signatures: Any) -> None:
        self.centres, self.weights = np.array(signatures.centres), np.array(signatures.weights, np.float32)
        self.scales, self.usual = np.array(signatures.scales), np.array(signatures.usual, np.float32)
        self.parents, self.faults = signatures.parents.astype(np.intc), signatures.faults.astype(np.float32)
        self.ranges = np.array(signatures.ranges, np.float32)
        self.log_scales = np.log(signatures.scales.astype(np.float64))
        self.values, self.doubts = np.zeros((2, signatures.centres.shape[1]))
        self.errors, self.scores = np.zeros(signatures.scales.shape), np.zeros(len(signatures.scales))

    def follow(
        self,
        described: cython.double[:, :, ::1],
        shares: cython.double[::1],
        moments: cython.double[:, ::1],
        chances: cython.double[:, ::1],
        fits: cython.double[::1],
    ) -> None:
        """Fill in each row's `chances` of each fault, and how well a faulty episode `fits` it, from 0 to 1.

        The state is each episode's share of belief, and the mean and mean square of each channel's errors.
        """
        row: cython.Py_ssize_t
        episode: cython.Py_ssize_t
        label: cython.Py_ssize_t
        count: cython.Py_ssize_t = shares.shape[0]
        for row in range(described.shape[0]):
            highest: cython.double = -1e300
            for episode in range(count):
                self.scores[episode] = self.likelihood(episode, described, row) / TEMPERATURE
                highest = max(highest, self.scores[episode])
            total: cython.double = 0
            best: cython.Py_ssize_t = 0
            for episode in range(count):
                shares[episode] += SWITCHING * (1.0 / count - shares[episode])
                shares[episode] *= exp(max(self.scores[episode] - highest, -50))
                total += shares[episode]
                best = episode if shares[episode] > shares[best] else best
            fit: cython.double = self.fit(best, described, row, moments)
            for episode in range(count):
                shares[episode] /= total
                faulty: cython.bint = False
                for label in range(chances.shape[1]):
                    chances[row, label] += fit * shares[episode] * self.faults[episode, label]
                    faulty |= self.faults[episode, label] > 0
                fits[row] += fit * shares[episode] * faulty

    @cython.cfunc
    @cython.exceptval(check=False)
    def likelihood(
        self, episode: cython.Py_ssize_t, described: cython.double[:, :, ::1], row: cython.Py_ssize_t
    ) -> cython.double:
        """Its logarithm. Sets the episode's `errors`. A missing channel is predicted, with its doubt."""
        channel: cython.Py_ssize_t
        link: cython.Py_ssize_t
        values, doubts = cython.address(self.values[0]), cython.address(self.doubts[0])
        for channel in range(described.shape[2]):
            level: cython.double = described[row, 1, channel] - self.centres[episode, 2 * channel]
            doubts[2 * channel] = isnan(level)
            values[2 * channel] = 0 if isnan(level) else level
            values[2 * channel + 1] = doubts[2 * channel + 1] = 0
        squares: cython.double = 0
        log_scale: cython.double = 0
        present: cython.double = 0
        for channel in range(described.shape[2]):
            parents = cython.address(self.parents[episode, channel, 0])
            weights = cython.address(self.weights[episode, channel, 0])
            predicted: cython.double = 0
            doubt: cython.double = 0
            for link in range(self.parents.shape[2]):
                predicted += weights[link] * values[parents[link]]
                doubt += weights[link] * weights[link] * doubts[parents[link]]
            value: cython.double = described[row, 0, channel] - self.centres[episode, 2 * channel + 1]
            scale: cython.double = self.scales[episode, channel]
            if isnan(value):
                values[2 * channel + 1] = min(max(predicted, -100), 100)
                doubts[2 * channel + 1] = min(scale * scale + doubt, 1e4)
                self.errors[episode, channel] = NAN
                continue
            if doubt > 0:
                scale = sqrt(scale * scale + doubt)
            error: cython.double = (value - predicted) / scale
            values[2 * channel + 1], self.errors[episode, channel] = value, error
            squares += error * error
            log_scale += log(scale) if doubt > 0 else self.log_scales[episode, channel]
            present += 1
        return -(FREEDOM + present) / 2 * log1p(squares / FREEDOM) - log_scale

    @cython.cfunc
    @cython.exceptval(check=False)
    def fit(
        self,
        episode: cython.Py_ssize_t,
        described: cython.double[:, :, ::1],
        row: cython.Py_ssize_t,
        moments: cython.double[:, ::1],
    ) -> cython.double:
        """From Kullback and Leibler's divergence of the recent errors from the episode's own."""
        channel: cython.Py_ssize_t
        divergence: cython.double = 0
        present: cython.double = 0
        for channel in range(moments.shape[1]):
            error: cython.double = self.errors[episode, channel]
            if isnan(error):
                continue
            usual: cython.double = self.usual[episode, channel] + LEAST_VARIANCE
            error = min(max(error, -LARGEST_ERROR), LARGEST_ERROR) / sqrt(usual)
            mean: cython.double = moments[0, channel] + (error - moments[0, channel]) / SPAN
            square: cython.double = error * error + LEAST_VARIANCE / usual
            square = moments[1, channel] + (square - moments[1, channel]) / SPAN
            moments[0, channel], moments[1, channel] = mean, square
            # Squared, since another fault differs much in a few channels, and chance a little in many.
            divergence += ((square - 1 - log(max(square - mean * mean, 1e-3))) / 2) ** 2
            # A channel that wanders is predicted from its own level, so its errors hide how far off that is.
            level: cython.double = described[row, 1, channel] - self.centres[episode, 2 * channel]
            level = min(fabs(level) / self.ranges[episode, channel], 2 * REACH)
            divergence += max(level * level - REACH * REACH, 0) / 2
            present += 1
        if not present:
            return 0
        ratio: cython.double = divergence / (DIVERGENCE * present + DIVERGENCE_OF_FEW * sqrt(present))
        return 1 / (1 + ratio * ratio * ratio * ratio)
