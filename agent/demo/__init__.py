"""The whole system on one machine: simulated pumps, the real agent, a broker and the live table."""
