"""Listening to a source outside the service, for `ihomer probe` and `ihomer record`."""
