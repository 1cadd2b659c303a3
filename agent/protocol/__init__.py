"""What goes over MQTT, free of I/O: bytes in, typed objects out, and the time passed in.

- `topics`: every topic's name.
- `reports`: what the device publishes. Encode each with `msgspec.json.encode`.
- `requests`: what it is asked to do, and the `Result` that answers each request.
- `gate`: which requests are let in, by signature, counter, expiry and rate. The device's side starts here.
- `abridging`: shorter forms of the reports, for a broker with a size limit.
- `wording`: an alarm in a few words.
- `redaction`: keeps paths, ports and hosts out of what is published.
- `signing`: the envelope around a request.
- `checkpoints`: a model in parts, on its way out and on its way in.
- `limits`: size, nesting and rate.
"""
