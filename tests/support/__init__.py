"""Real parts for tests: a broker, a listener, the agent as a process and a pty."""
