"""What a broker can do, where MQTT leaves that open."""

from dataclasses import dataclass
from typing import Any, Self

_HEADERS = 10  # of a PUBLISH packet, at most


@dataclass(frozen=True, slots=True)
class Features:
    qos: int = 1
    retain: bool = True
    will: bool = True
    receive_maximum: int = 65535
    max_packet_bytes: int = 2**28

    @classmethod
    def stated(cls, properties: Any) -> Self:
        """From the broker's CONNACK, which under MQTT 3.1.1 states nothing."""
        usual = cls()
        return cls(
            qos=min(1, getattr(properties, "MaximumQoS", usual.qos)),
            retain=bool(getattr(properties, "RetainAvailable", usual.retain)),
            receive_maximum=getattr(properties, "ReceiveMaximum", usual.receive_maximum),
            max_packet_bytes=getattr(properties, "MaximumPacketSize", usual.max_packet_bytes),
        )

    @property
    def shortcomings(self) -> list[str]:
        """What the broker lacks, and what follows from that."""
        consequences = {
            "the broker keeps no retained messages, so commands and `watch` cannot read a device's state; "
            "turn them on there (retain_available in Mosquitto)": self.retain,
            "the broker does not offer QoS 1, so messages are lost while their receiver is away; "
            "turn it on there (max_qos in Mosquitto)": self.qos,
            "the broker refuses the will, so `status` stays online if the device dies; "
            "let this login publish to its status topic": self.will,
        }
        return [text for text, present in consequences.items() if not present]


def packet_bytes(topic: str, payload: bytes = b"") -> int:
    return len(topic.encode()) + len(payload) + _HEADERS
