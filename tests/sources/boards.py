"""The reference MicroPython encoder, as a board that tests can send packets with."""

import io

from firmware_bridge.firmware.micropython.ihomer_link import IhomerLink


def packets(frames):
    output = io.BytesIO()
    link, sent = IhomerLink(output), []
    for frame in frames:
        link.send(frame)
        sent.append(output.getvalue())
        output.seek(0)
        output.truncate()
    return sent
