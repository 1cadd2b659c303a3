"""A baseline's level and spread for each channel, by which the fault model's features are aligned."""

from collections.abc import Collection

import msgspec

Usual = tuple[float, float]  # a channel's typical value, and its spread


class Reference(msgspec.Struct):
    channels: dict[str, Usual] = {}
    frozen: bool = False  # whether a first baseline has been completed
    # The channels whose first baseline is under way, and for each whether its level has settled.
    estimates: dict[str, bool] = {}
    begun: bool = False  # whether frames enough for an estimate have come, sound or not
    # What was first learnt of a channel that had to be learnt again, though its sensor is the same.
    former: dict[str, Usual] = {}

    @property
    def final(self) -> dict[str, Usual]:
        final = self.channels.items() if self.frozen else ()
        return {name: usual for name, usual in final if name not in self.estimates}

    def forget(self, names: Collection[str]) -> None:
        for name in names:
            self.channels.pop(name, None)
            self.estimates.pop(name, None)

    def freeze(self) -> None:
        """Its baseline will not be completed, so make do with the estimates that have settled."""
        self.estimates = {name: False for name, settled in self.estimates.items() if not settled}
        self.frozen |= len(self.estimates) < len(self.channels)

    def withdraw(self, names: Collection[str]) -> None:
        self.former |= {name: usual for name, usual in self.final.items() if name in names}
        self.forget(names)

    def restore(self) -> None:
        """Take back `withdraw`."""
        former, self.former = self.former, {}
        self.withdraw(former)
        self.channels |= former
