"""What the device sends: reports, the outbox's messages and checkpoints."""
