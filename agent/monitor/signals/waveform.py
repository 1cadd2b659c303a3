"""The features of one burst of acceleration samples."""

import math

import numpy as np
from numpy.typing import NDArray

from agent.errors import InputError
from agent.monitor.settings import Waveform

Floats = NDArray[np.float64]

MIN_SAMPLES, MAX_SAMPLES = 32, 2**17
VELOCITY_BAND = (10.0, 1000.0)  # Hz, as vibration severity is judged
_MM_PER_S2 = {"g": 9806.65, "m/s2": 1000.0}
_SLIP = 0.02  # how far a bearing's line strays from its nominal frequency
_MAX_SAMPLE = 1e100  # so that no sum overflows


def waveform_features(name: str, samples: object, waveform: Waveform) -> list[float]:
    """In the order of `Waveform.feature_names`. What the burst cannot show is NaN.

    The mean (gravity, or an ADC's offset) is removed first. Bands and lines are RMS, in the samples' unit.
    """
    signal = _checked(name, samples)
    signal = signal - signal[0]  # makes a constant burst exactly zero
    signal -= signal.mean()
    peak = float(np.abs(signal).max())
    signal /= peak or 1.0
    squares = signal * signal
    power = float(squares.mean())
    shape = [power**-0.5, float((squares * squares).mean()) / power**2] if peak else [math.nan, math.nan]

    window = np.hanning(len(signal) + 1)[:-1]
    hertz = np.arange(len(signal) // 2 + 1, dtype=np.float64) * (waveform.rate / len(signal))
    spectrum = _power_spectrum(signal, window)
    velocity = spectrum[1:] * (_MM_PER_S2[waveform.unit] / (2 * math.pi * hertz[1:])) ** 2
    levels = [_rms(velocity, hertz[1:], *VELOCITY_BAND)]
    levels += [_rms(spectrum, hertz, low, high) for low, high in waveform.bands.values()]
    if waveform.lines:
        envelope = _power_spectrum(_envelope(signal), window)
        for line in waveform.lines.values():
            reach = max(_SLIP * line, 2 * hertz[1])  # the window spreads a line over two bins each way
            levels.append(_rms(envelope, hertz, line - reach, line + reach))
    return [peak * math.sqrt(power), peak, *shape, *(peak * level for level in levels)]


def _checked(name: str, samples: object) -> Floats:
    if not isinstance(samples, list | tuple | np.ndarray) or getattr(samples, "ndim", 1) != 1:
        raise InputError(f"{name} is {samples!r:.40}, not a list of samples")
    if not MIN_SAMPLES <= len(samples) <= MAX_SAMPLES:
        raise InputError(f"{name} has {len(samples)} samples; a burst has {MIN_SAMPLES} to {MAX_SAMPLES}")
    kinds = {samples.dtype.type} if isinstance(samples, np.ndarray) else set(map(type, samples))
    if bool in kinds or not all(issubclass(kind, int | float | np.integer | np.floating) for kind in kinds):
        raise InputError(f"{name} has a sample that is not a number")
    try:
        signal = np.asarray(samples, dtype=np.float64)
        if np.abs(signal).max() <= _MAX_SAMPLE:
            return signal
    except OverflowError:
        pass
    raise InputError(f"{name} has a sample that is not finite, or is past {_MAX_SAMPLE:g}")


def _power_spectrum(signal: Floats, window: Floats) -> Floats:
    """One-sided, and scaled so that the bins sum to the mean square."""
    bins = np.fft.rfft(signal * window)
    power: Floats = (bins.real**2 + bins.imag**2) * (2 / (len(signal) * float(window @ window)))
    power[0] /= 2
    if len(signal) % 2 == 0:
        power[-1] /= 2
    return power


def _envelope(signal: Floats) -> Floats:
    """The varying amplitude above an eighth of the sample rate, where impacts ring and the shaft is quiet."""
    bins = np.fft.rfft(signal)
    bins[: len(signal) // 8] = 0
    amplitude: Floats = 2 * np.abs(np.fft.ifft(bins, len(signal)))
    return amplitude - float(amplitude.mean())


def _rms(power: Floats, hertz: Floats, low: float, high: float) -> float:
    band = power[np.searchsorted(hertz, low) : np.searchsorted(hertz, high, side="right")]
    return math.sqrt(band.sum()) if len(band) else math.nan
