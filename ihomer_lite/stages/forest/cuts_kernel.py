"""Choosing the cut at one node of a rebuilt tree.

A cut compares a weighted sum of two codes with a limit. Half the random candidates use one code alone. The
rest take the two-code discriminant of one label, because faults often hang on a difference or a product of
two readings. Good pairs are few among the possible ones, so some that the forest already cuts on are tried
as well. Candidates are scored by chi-squared over all labels, on a sample of the node's rows.
"""

from typing import Any

import cython
from cython.cimports.libc.math import fabs
from cython.cimports.libc.string import memset

from ihomer_lite.stages.memory.memory_kernel import ring_length
from ihomer_lite.state import Arrays, Axis, FieldTable, padded, scratch

MOST_BINS = 16
BINS = cython.declare(cython.int, MOST_BINS)
#: The sample has at most about this many healthy rows, and as many faulty ones.
SAMPLE = cython.declare(cython.int, 32)
#: Candidates at a node, as a multiple of the root of the number of codes, and the fewest.
TRIES = 1.0
FEWEST_TRIES = 6
#: Draws from the first nodes of the forest's trees. Each that finds a pair gives one more candidate.
REUSED = cython.declare(cython.int, 10)
FIRST_NODES = cython.declare(cython.int, 16)
#: The fewest rows from which a two-code direction is worked out.
FEWEST_FOR_PAIR = cython.declare(cython.int, 8)
#: Added to each label's variance, so that one stray positive does not decide a cut.
VARIANCE_FLOOR = cython.declare(cython.float, 0.005)
#: A healthy row is easy if the network missed it by less than this. A tree takes about so many of those.
EASY = cython.declare(cython.float, 0.15)
EASY_ROWS = cython.declare(cython.int, 400)


def fields(labels: Axis, rows: int) -> FieldTable:
    lanes, most = padded(labels + 1), 2 * SAMPLE + 2
    return {
        "cuts.order": scratch("i4", rows),  # the memory's rows, so ordered that each node's are together
        "cuts.targets": scratch("i2", rows, lanes),  # a row's positive labels, then a 1 for counting
        "cuts.faulty": scratch("u1", rows),
        "cuts.best": scratch("i4", 5),  # two codes, their weights in 256ths, and the limit
        "cuts.sample": scratch("i4", most + 1),
        "cuts.values": scratch("i2", 3, most),
        "cuts.histogram": scratch("i2", MOST_BINS + 2, lanes),  # then the totals, and a running sum
        "cuts.weights": scratch("f4", lanes),
    }


@cython.final
@cython.cclass
class Cuts:
    work = cython.declare(cython.longlong, visibility="readonly")
    random: Any
    noise: cython.uint
    columns: cython.int
    features: cython.int
    tries: cython.int
    size: cython.int
    codes: cython.short[:, ::1]
    truth: cython.schar[:, ::1]
    reused: cython.int
    forest_columns: cython.short[:, :, ::1]
    forest_left: cython.short[:, ::1]
    ring: cython.int
    group: cython.short[::1]
    hardness: cython.float[::1]
    order: cython.int[::1]
    targets: cython.short[:, ::1]
    faulty: cython.uchar[::1]
    best: cython.int[::1]
    sample: cython.int[::1]
    values: cython.short[:, ::1]
    histogram: cython.short[:, ::1]
    weights: cython.float[::1]

    def __init__(self, arrays: Arrays, random: Any, columns: int) -> None:
        self.random, self.columns, self.features = random, columns, len(arrays["row.raw"])
        self.tries = max(FEWEST_TRIES, round(TRIES * columns**0.5))
        self.codes, self.truth = arrays["memory.codes"], arrays["memory.truth"]
        self.group, self.hardness = arrays["memory.group"], arrays["memory.hardness"]
        self.forest_columns, self.forest_left = arrays["forest.columns"], arrays["forest.left"]
        self.ring = ring_length(self.codes.shape[0])
        self.order, self.targets = arrays["cuts.order"], arrays["cuts.targets"]
        self.faulty, self.best, self.sample = (
            arrays["cuts.faulty"],
            arrays["cuts.best"],
            arrays["cuts.sample"],
        )
        self.values, self.histogram = arrays["cuts.values"], arrays["cuts.histogram"]
        self.weights = arrays["cuts.weights"]

    def begin(self, stored: cython.int, most: cython.int, reuse: cython.bint) -> cython.int:
        """Lay out about ``most`` rows of the memory at most, for a new tree. Returns how many.

        Healthy rows that were never hard to tell are thinned out first.
        """
        self.noise, self.reused = self.random.below(2**32), REUSED * reuse
        labels = self.truth.shape[1]
        easy: cython.int = 0
        for place in range(stored):
            easy += self.is_easy(place)
        count: cython.int = 0
        for place in range(stored):
            if self.below(easy) >= EASY_ROWS if self.is_easy(place) else self.below(stored - easy) >= most:
                continue
            targets, truth = cython.address(self.targets[place, 0]), cython.address(self.truth[place, 0])
            faulty: cython.uchar = 0
            for label in range(labels):
                targets[label] = truth[label] == 1
                faulty |= truth[label] == 1
            self.order[count], self.faulty[place], targets[labels] = place, faulty, 1
            count += 1
        self.work = 2000 + stored + 4 * count
        return count

    def split(self, start: cython.int, stop: cython.int) -> cython.int:
        """Put the best cut of a run of ``cuts.order`` in ``cuts.best``, and part the run by it.

        Returns where the rows above the limit begin, or ``stop`` if no cut is of use.
        """
        self.draw_sample(start, stop)
        self.work += stop - start + 30
        if not self.weigh_labels():
            return stop
        highest: cython.float = 0
        for attempt in range(self.tries + self.reused * (self.size >= FEWEST_FOR_PAIR)):
            first: cython.int = self.below(self.columns)
            second: cython.int = first
            first_weight: cython.int = 256
            second_weight: cython.int = 0
            if attempt >= self.tries:
                first, second = self.forest_codes()
                if first == second:
                    continue
                first_weight, second_weight = self.project(first, second)
            elif attempt % 2 and self.size >= FEWEST_FOR_PAIR and self.features > 1:
                first = self.below(self.features)
                second = (first + 1 + self.below(self.features - 1)) % self.features
                first_weight, second_weight = self.project(first, second)
            else:
                self.gather(first, 0)
            score, limit = self.scan()
            self.work += self.size + 20
            if score > highest:
                highest = score
                self.best[0], self.best[1], self.best[4] = first, second, limit
                self.best[2], self.best[3] = first_weight, second_weight
        return self.partition(start, stop) if highest > 0 else stop

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def below(self, limit: cython.int) -> cython.int:
        """A quick draw, from a generator that is seeded for each tree."""
        self.noise = self.noise * 1664525 + 1013904223
        return (cython.cast(cython.ulonglong, self.noise) * limit) >> 32

    @cython.cfunc
    def forest_codes(self) -> tuple[cython.int, cython.int]:
        """The two codes of a random node. They are the same if it cuts on one alone, or is a leaf."""
        tree = self.below(self.forest_left.shape[0])
        node = self.below(min(FIRST_NODES, self.forest_left.shape[1]))
        is_branch: cython.int = self.forest_left[tree, node] > node
        return self.forest_columns[tree, node, 0], self.forest_columns[tree, node, is_branch]

    @cython.cfunc
    @cython.inline
    def is_easy(self, place: cython.Py_ssize_t) -> cython.bint:
        return (
            (place >= self.ring) & (self.group[place] == self.truth.shape[1]) & (self.hardness[place] < EASY)
        )

    @cython.cfunc
    def draw_sample(self, start: cython.int, stop: cython.int) -> cython.void:
        """Take evenly spaced healthy rows and, separately, faulty ones, so that rare faults stay in."""
        counts = cython.declare(cython.int[2])
        credits = cython.declare(cython.int[2])
        quota: cython.int = SAMPLE
        faulty: cython.int = 0
        for index in range(start, stop):
            faulty += self.faulty[self.order[index]]
        counts[0], counts[1] = max(stop - start - faulty, quota), max(faulty, quota)
        credits[0], credits[1] = self.below(counts[0]), self.below(counts[1])
        size: cython.int = 0
        for index in range(start, stop):
            place = self.order[index]
            kind = self.faulty[place]
            taken: cython.int = credits[kind] + quota >= counts[kind]
            credits[kind] += quota - taken * counts[kind]
            self.sample[size] = place
            size += taken
        self.size = size

    @cython.cfunc
    def weigh_labels(self) -> cython.bint:
        """Total the sample's labels. False if none of them varies."""
        lanes = self.targets.shape[1]
        totals = cython.address(self.histogram[BINS, 0])
        memset(totals, 0, 2 * lanes)
        for index in range(self.size):
            _add(totals, cython.address(self.targets[self.sample[index], 0]), lanes // 8)
        size: cython.float = self.size
        varied: cython.int = 0
        for lane in range(lanes):
            variance: cython.float = totals[lane] * (size - totals[lane])
            self.weights[lane] = 1 / (variance + VARIANCE_FLOOR * size * size)
            varied += variance > 0
        return varied > 0

    @cython.cfunc
    def gather(self, column: cython.int, line: cython.int) -> cython.p_short:
        values, codes = cython.address(self.values[line, 0]), cython.address(self.codes[0, column])
        sample, width = cython.address(self.sample[0]), self.codes.shape[1]
        for index in range(self.size):
            values[index] = codes[sample[index] * width]
        return values

    @cython.cfunc
    def project(self, first: cython.int, second: cython.int) -> tuple[cython.int, cython.int]:
        """Put the sample on the discriminant, in two codes, of a label that varies. Returns the weights."""
        labels, size = self.truth.shape[1], self.size
        label: cython.int = self.below(labels)
        while self.histogram[BINS, label] == 0 or self.histogram[BINS, label] == size:
            label = (label + 1) % labels
        xs, ys = self.gather(first, 1), self.gather(second, 2)
        values = cython.address(self.values[0, 0])
        for index in range(size):
            values[index] = self.targets[self.sample[index], label]
        xx: cython.double = _covariance(xs, xs, size) * 1.01 + 1
        yy: cython.double = _covariance(ys, ys, size) * 1.01 + 1
        xy: cython.double = _covariance(xs, ys, size)
        x_label: cython.double = _covariance(xs, values, size)
        y_label: cython.double = _covariance(ys, values, size)
        along_x: cython.double = yy * x_label - xy * y_label
        along_y: cython.double = xx * y_label - xy * x_label
        unit: cython.double = 256 / (fabs(along_x) + fabs(along_y) + 1e-9)
        x_weight = cython.cast(cython.short, along_x * unit)
        y_weight = cython.cast(cython.short, along_y * unit)
        for index in range(size):
            values[index] = (xs[index] * x_weight + ys[index] * y_weight) >> 8
        return x_weight, y_weight

    @cython.cfunc
    def scan(self) -> tuple[cython.float, cython.int]:
        """The best score and limit for the sample's values, from a histogram whose bins start at random."""
        lanes, labels, size = self.targets.shape[1], self.truth.shape[1], self.size
        values, sample = cython.address(self.values[0, 0]), cython.address(self.sample[0])
        low: cython.short = values[0]
        high: cython.short = values[0]
        for index in range(size):
            low, high = min(low, values[index]), max(high, values[index])
        bins: cython.int = min(BINS, 2 + size // 4)
        origin: cython.int = low - self.below((high - low) // bins + 1)
        factor: cython.int = ((bins << 16) - (bins << 15) // bins) // (high - origin + 1)
        histogram, targets = cython.address(self.histogram[0, 0]), cython.address(self.targets[0, 0])
        memset(histogram, 0, 2 * lanes * bins)
        for index in range(size):
            bin_start = histogram + lanes * ((values[index] - origin) * factor >> 16)
            _add(bin_start, targets + lanes * sample[index], lanes // 8)
        totals, left = cython.address(self.histogram[BINS, 0]), cython.address(self.histogram[BINS + 1, 0])
        weights = cython.address(self.weights[0])
        memset(left, 0, 2 * lanes)
        highest: cython.float = 0
        first: cython.int = 0
        last: cython.int = 0  # the best cut may lie after any bin from `first` to `last`
        for index in range(bins - 1):
            _add(left, histogram + lanes * index, lanes // 8)
            taken: cython.float = left[labels]
            score: cython.float = 0
            for lane in range(lanes):
                excess: cython.float = left[lane] * cython.cast(cython.float, size) - totals[lane] * taken
                score += weights[lane] * excess * excess
            score /= max(taken * (size - taken), 1)
            if score > highest:
                highest, first, last = score, index, index
            elif last == index - 1 and histogram[lanes * index + labels] == 0:
                last = index
        return highest, min(max(origin + (((first + last + 2) << 15) - 1) // factor, low), high)

    @cython.cfunc
    def partition(self, start: cython.int, stop: cython.int) -> cython.int:
        first, second, first_weight = self.best[0], self.best[1], self.best[2]
        second_weight, limit = self.best[3], self.best[4]
        order = cython.address(self.order[0])
        middle: cython.int = start
        for index in range(start, stop):
            place = order[index]
            code = cython.address(self.codes[place, 0])
            order[index] = order[middle]
            order[middle] = place
            middle += (code[first] * first_weight + code[second] * second_weight) >> 8 <= limit
        return middle


@cython.cfunc
@cython.exceptval(check=False)
def _covariance(xs: cython.p_short, ys: cython.p_short, size: cython.int) -> cython.double:
    """Times the size. The sums fit int32, for a sample is small and codes are bounded."""
    x_total: cython.int = 0
    y_total: cython.int = 0
    products: cython.int = 0
    for index in range(size):
        x_total += xs[index]
        y_total += ys[index]
        products += xs[index] * ys[index]
    return products - cython.cast(cython.double, x_total) * y_total / size


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add(totals: cython.p_short, row: cython.p_short, vectors: cython.Py_ssize_t) -> cython.void:
    """Add eight lanes at a time. The copy tells the compiler that the two do not overlap."""
    lanes = cython.declare(cython.short[8])
    for vector in range(vectors):
        for lane in range(8):
            lanes[lane] = totals[8 * vector + lane] + row[8 * vector + lane]
        for lane in range(8):
            totals[8 * vector + lane] = lanes[lane]
