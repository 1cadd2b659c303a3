"""One replay, from its job to its result and files."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import IO

from agent.config import AssetConfig
from agent.errors import InputError
from agent.monitor.frames import Frames
from agent.monitor.monitor import Monitor
from agent.replay import outputs
from agent.replay.fleet import Fleet
from agent.replay.job import Job
from agent.replay.logs.options import Notes
from agent.replay.machine import Machine
from agent.replay.player import Player
from agent.replay.prepare import Prepared, prepare
from agent.replay.result import ReplayResult
from agent.replay.scorecard import Scored
from agent.replay.spool import FleetLog
from agent.replay.totals import Totals
from ihomer_lite import Learner

_MOST_MODEL_BYTES = 2**32


def replay(
    job: Job, notes: Notes | None = None, on_progress: Callable[[float], None] | None = None
) -> ReplayResult:
    """Raises `InputError` for bad input, and then has written nothing."""
    notes = notes or Notes()
    outputs.require_distinct_files(job)
    if job.report and not find_spec("matplotlib"):
        raise InputError("--report needs matplotlib: pip install 'ihomer-edge[report]'")
    with ExitStack() as cleanup:
        predictions, events, report, saved_model = (
            cleanup.enter_context(outputs.writing(path)) if path else None
            for path in (job.predictions, job.events, job.report, job.save_model)
        )
        prepared = prepare(job, notes, cleanup)
        totals = Totals(prepared, notes)
        run = _Run(
            job, prepared, notes, totals, predictions, events, on_progress or (lambda _: None), cleanup
        )
        model = run.one_machine() if job.reading.asset_column is None else run.fleet()
        result = totals.result(model)
        if saved_model and model:
            saved_model.write(model.to_bytes())
        if report:
            from agent.replay.report import page  # matplotlib takes half a second to import

            report.write(page([log.name for log in prepared.layout.logs], result, totals.plotted).encode())
        return result


@dataclass
class _Run:
    """Both ways to play return the model as it is at the end."""

    job: Job
    prepared: Prepared
    notes: Notes
    totals: Totals
    predictions: IO[bytes] | None
    events: IO[bytes] | None
    on_progress: Callable[[float], None]
    cleanup: ExitStack

    def one_machine(self) -> Learner | None:
        stream = self.prepared.stream
        files = outputs.RowFiles(self.predictions, self.events, self.prepared.settings.labels)

        def on_scored(name: str, scored: Scored) -> None:
            files.add(name, scored.outcome)
            self.on_progress(stream.progress)

        with Machine("", stream, self.job, self.prepared, self.notes, on_scored) as machine:
            machine.play()
            self._require_rows(machine.card.frames)
            machine.monitor.finish_training()
            self.totals.scores = machine.scores
            self.totals.add(machine)
            return machine.monitor.model

    def fleet(self) -> Learner | None:
        job, prepared, settings = self.job, self.prepared, self.prepared.settings
        log, played = FleetLog(settings, self.cleanup), 0
        for batch in prepared.stream.batches():
            log.add(batch)
        self._require_rows(rows := log.rows.total())
        self.totals.orders.refused += prepared.address_orders(log.names, self.notes)
        at_once, budget = len(prepared.orders.keys() & log.rows), settings.learner.memory_budget
        if at_once * budget > _MOST_MODEL_BYTES:
            raise InputError(
                f"{at_once:,} machines have work orders, and their models may take 4 GiB in all; "
                f"give --memory-budget {_MOST_MODEL_BYTES // at_once} or less"
            )
        files = outputs.FleetRowFiles(self.predictions, self.events, settings.labels, self.cleanup)

        def on_scored(name: str, scored: Scored) -> None:
            nonlocal played
            files.add(name, scored.outcome)
            self.totals.scores.update(scored)
            self.on_progress((played := played + len(scored.frames)) / rows)

        def start(name: str) -> Machine:
            return Machine(name, log.frames(name), job, prepared, self.notes, on_scored)

        together = not isinstance(settings, AssetConfig) or settings.learn_with_sisters
        turns = {
            name: min([math.inf, *(time for time, _ in prepared.orders.get(name, ()))]) for name in log.names
        }
        fleet = Fleet(start, self.cleanup, together=together)
        keeper = fleet.play(turns, max(log.names, key=log.rows.__getitem__), self.totals.add)
        files.finish(log)
        return self._model_of(fleet, keeper, log)

    def _model_of(self, fleet: Fleet, keeper: Machine, log: FleetLog) -> Learner | None:
        """The `keeper`'s, taught the others' lessons and, if it is to be saved, their labelled frames."""
        job, prepared, name = self.job, self.prepared, keeper.name
        labelled = [each for each in log.names if job.save_model and self.totals.machines[each].scored_frames]
        if name in labelled and prepared.orders:
            # A model that frames have taught first stays on readings, and can learn no sister's rows.
            bare = (replace(each, labels=each.labels * math.nan) for each in log.frames(name))
            keeper = self.cleanup.enter_context(Machine(name, bare, job, prepared, Notes(), lambda *_: None))
            keeper.play()
        elif name in labelled:
            labelled.remove(name)
        fleet.teach_all(keeper)
        model = keeper.monitor.model
        for each in labelled:
            model = model and self._taught(model, log.frames(each))
        return model

    def _require_rows(self, count: int) -> None:
        if not count:
            raise InputError(f"{self.prepared.layout.logs[0].name} has no rows of data")

    def _taught(self, model: Learner, frames: Iterable[Frames]) -> Learner:
        monitor = Monitor(self.prepared.settings)
        monitor.adopt(model)
        for _ in Player(monitor, frames, (), self.notes.say).play():
            pass
        return monitor.model or model
