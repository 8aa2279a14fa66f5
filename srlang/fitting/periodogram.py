"""Frequency search on unevenly spaced rows: a binned, zero-padded Fourier transform."""

import math
from typing import NamedTuple

import numpy as np

from srlang.compiled import Array

_PADDING = 4  # frequencies for each cycle over an input's range
_MIN_BINS = 1024  # over an input's range


class SpectralPeak(NamedTuple):
    """The signal correlates with `sin(frequency*inputs[input_index] + phase)`, up to its sign."""

    input_index: int
    frequency: float
    phase: float


def find_spectral_peaks(
    inputs: Array, signal: Array, count: int, min_cycles: float, max_cycles: float
) -> list[SpectralPeak]:
    """Return the `count` highest peaks of the periodograms over each row of `inputs`.

    `min_cycles` and `max_cycles` limit the number of cycles within an input's range.
    """
    size = _PADDING * max(_MIN_BINS, 2 ** math.ceil(math.log2(4 * max_cycles)))
    lows, periods = inputs.min(axis=1), _PADDING * np.ptp(inputs, axis=1) + 1e-300
    bins = np.nan_to_num((inputs - lows[:, None]) / periods[:, None] * size + 0.5).astype(int)
    bins += size * np.arange(len(inputs))[:, None]
    centred = np.tile(signal - signal.mean(), len(inputs))
    binned = np.bincount(bins.ravel(), centred, size * len(inputs)).reshape(-1, size)
    first = math.ceil(_PADDING * min_cycles)
    spectra = np.fft.rfft(binned)[:, first : max(int(_PADDING * max_cycles), first + 1)]
    power = np.nan_to_num(np.abs(spectra))
    padded = np.pad(power, ((0, 0), (1, 1)))
    maxima = np.flatnonzero((power >= padded[:, :-2]) & (power >= padded[:, 2:]))
    peaks = []
    for highest in maxima[np.argsort(-power.flat[maxima], kind="stable")[:count]].tolist():
        row, column = divmod(highest, power.shape[1])
        frequency = math.tau * (first + column) / periods[row]
        phase = (np.angle(spectra[row, column]) - frequency * lows[row]) % math.pi + math.pi / 2
        peaks.append(SpectralPeak(row, float(frequency), float(phase)))
    return peaks
