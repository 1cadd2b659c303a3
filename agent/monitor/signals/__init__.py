"""What is made of raw readings: the clock, the run gate, sensor checks, features and waveforms."""
