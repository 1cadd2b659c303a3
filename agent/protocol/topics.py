"""The topics of one device."""

ROOT = "ihomer"


class Topics:
    """Any name may be `+`, which makes a filter. Names are checked where they enter, in the config."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.base = f"{ROOT}/{device}"
        self.status = f"{self.base}/status"
        self.health = f"{self.base}/health"
        self.config_set = f"{self.base}/config/set"
        self.config_state = f"{self.base}/config/state"
        self.commands = f"{self.base}/commands"
        self.result = f"{self.base}/commands/result"

    def asset(self, asset: str) -> str:
        return f"{self.base}/assets/{asset}"

    def frames(self, asset: str) -> str:
        return f"{self.asset(asset)}/frames"

    def labels(self, asset: str) -> str:
        return f"{self.asset(asset)}/labels"

    def state(self, asset: str) -> str:
        return f"{self.asset(asset)}/state"

    def fault(self, asset: str, label: str) -> str:
        return f"{self.asset(asset)}/faults/{label}"

    def alarm(self, asset: str, name: str) -> str:
        return f"{self.asset(asset)}/alarms/{name}"

    def trend(self, asset: str) -> str:
        return f"{self.asset(asset)}/trend"

    def events(self, asset: str) -> str:
        return f"{self.asset(asset)}/events"

    def drift(self, asset: str) -> str:
        return f"{self.asset(asset)}/drift"

    def checkpoint(self, asset: str) -> str:
        return f"{self.asset(asset)}/checkpoint"

    def checkpoint_part(self, asset: str, index: int | str) -> str:
        return f"{self.checkpoint(asset)}/{index}"

    def asset_of(self, topic: str) -> str | None:
        """The asset level of a topic under this device's `assets/`."""
        rest = topic.removeprefix(self.asset(""))
        return rest.partition("/")[0] if rest != topic else None
