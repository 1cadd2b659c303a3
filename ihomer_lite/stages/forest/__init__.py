"""Trees that are regrown from the exemplar memory."""
