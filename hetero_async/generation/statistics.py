"""How long readers wait for tokens."""

import threading
from collections import deque

import numpy as np
from attrs import asdict, frozen

from ..scheduling.statistics import Histogram, Percentiles, Statistics

_LOG_LENGTH = 1024


@frozen
class DecoderStatistics(Statistics):
    """The model's figures count calls: one for each piece of a prompt, and one for each later token."""

    time_to_first_token: Percentiles
    time_between_tokens: Percentiles
    """Both run from when the reader asks for a token, so a slow reader does not lengthen them."""

    @classmethod
    def of(cls, model: Statistics, first: Percentiles, between: Percentiles) -> "DecoderStatistics":
        return cls(**asdict(model, recurse=False), time_to_first_token=first, time_between_tokens=between)


class Waits:
    """Any number of times in bounded memory, at the cost of one append each."""

    def __init__(self) -> None:
        self._log: deque[float] = deque()
        self._histogram = Histogram()
        self._lock = threading.Lock()

    def add(self, seconds: float) -> None:
        self._log.append(seconds)
        if len(self._log) >= _LOG_LENGTH:
            self.percentiles()

    def percentiles(self, reset: bool = False) -> Percentiles:
        with self._lock:
            histogram = self._histogram
            if logged := [self._log.popleft() for _ in range(len(self._log))]:
                histogram.add(np.array(logged))
            if reset:
                self._histogram = Histogram()
            return histogram.percentiles()
