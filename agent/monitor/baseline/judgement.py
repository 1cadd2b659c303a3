"""What the baseline made of a batch of frames."""

from dataclasses import dataclass, replace

import numpy as np

from agent.monitor.alarms.debounce_kernel import PAUSE
from agent.monitor.baseline.limits import Limits
from agent.monitor.frames import Codes, Floats
from agent.monitor.signals.checks import Checked

SCORE, TEST, VALUE, QUICK = range(4)


@dataclass(frozen=True, slots=True)
class Judgement:
    frames: Checked  # those that it took
    judged: bool  # whether their regime has a baseline
    limits: Limits
    steps: Floats  # (n,) how much of a step each frame is
    # (4, n, channels): the worst SCORE, which is 1 at its limit; its TEST; that test's VALUE; and the worst
    # score of the QUICK tests.
    findings: Floats
    expected: Floats  # (n, channels), for those that `limits` judges
    novelty: Floats  # (n,) 1 in familiar conditions, and else the factor by which the limits were widened
    verdicts: Codes  # (n,) on `abnormal`
    severity: Floats  # (n,)
    drifts: list[tuple[int, list[str]]]  # for each lasting shift, its row and the channels then out

    @classmethod
    def of_nothing(cls, frames: Checked) -> "Judgement":
        """For frames that the baseline failed on."""
        count, size = frames.readings.shape
        limits, zeros, findings = (
            Limits.unlimited(np.zeros(size)),
            np.zeros(count),
            np.zeros((4, count, size)),
        )
        verdicts = np.full(count, PAUSE, np.uint8)
        return cls(frames, False, limits, zeros, findings, findings[0], zeros + 1, verdicts, zeros, [])

    def last(self) -> "Judgement":
        """The last frame alone, so that keeping it does not keep a whole batch."""
        if len(self.frames) == 1:
            return self
        frames = Checked(*(getattr(self.frames, field)[-1:].copy() for field in Checked.__slots__))
        expected, novelty, findings = (
            self.expected[-1:].copy(),
            self.novelty[-1:].copy(),
            self.findings[:, -1:].copy(),
        )
        return replace(self, frames=frames, findings=findings, expected=expected, novelty=novelty)
