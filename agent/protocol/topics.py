"""The topics of one device."""

from urllib.parse import quote

ROOT = "ihomer"


class Topics:
    """A device, asset or label may be `+`, for a filter. The config checks their names."""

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
        """`name` may hold a channel's, which is any text. It is always one level, and never a filter."""
        level = "".join(
            char if char.isprintable() and char not in "%/+#" else quote(char, "", errors="surrogatepass")
            for char in name
        )
        return f"{self.asset(asset)}/alarms/{level}"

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
