"""The default memory budget of a model too large for the usual one."""

from functools import lru_cache

from msgspec.structs import replace

from agent.config.schema import AssetConfig


def with_enough_memory(asset: AssetConfig) -> AssetConfig:
    """The asset, with its `memory_budget` raised to the least that its channels and labels need."""
    if not asset.labels:
        return asset
    from agent.monitor.signals.features import Features  # Most commands need no kernel.

    learner = asset.learner
    least = _least_budget(learner.name, len(Features(asset).names), len(asset.labels), learner.max_depth)
    return (
        replace(asset, learner=replace(learner, memory_budget=least))
        if least > learner.memory_budget
        else asset
    )


@lru_cache(maxsize=256)
def _least_budget(learner: str, features: int, labels: int, max_depth: int) -> int:
    from ihomer_lite import LEARNERS

    return LEARNERS[learner].least_budget(features, labels, max_depth=max_depth)
