"""The operator's side: what the commands that talk to a broker share."""
