"""Drawing performance tokens."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsmr.notes import PEDAL
from dsmr.tokens.vocabulary import ON, VELOCITY
from moe_core.decoding import Sampler
from moe_core.decoding.sampling import check_sampling, choose_seed

TEMPERATURE = 1.0
TOP_P = 0.98

# Lower temperatures, 0 included, act as this one: keys and velocities are all but greedy, and timing is still sampled.
_MIN_TEMPERATURE = 1e-3

_CHOICES = slice(ON.start, ON[PEDAL]), slice(VELOCITY.start, VELOCITY.stop)


class PianoSampler(Sampler):
    """The temperature shapes which key is struck and how hard, but not when. None means the default.

    The likeliest wait is the shortest, so a cooler choice of waits would rush ever faster.
    """

    def __init__(self, seed: int | None = None, temperature: float | None = None, top_p: float | None = None) -> None:
        self.seed, self.boldness = choose_seed(seed), float(TEMPERATURE if temperature is None else temperature)
        top_p = float(TOP_P if top_p is None else top_p)
        check_sampling(self.boldness, top_p)
        super().__init__(self.seed, top_p=top_p)

    @property
    def facts(self) -> dict[str, Any]:
        return {"seed": self.seed, "temperature": self.boldness, "top_p": self.top_p}

    def draw(self, scores: NDArray[np.floating]) -> int:
        temperature = max(self.boldness, _MIN_TEMPERATURE)
        for choice in _CHOICES if temperature != 1 else ():
            if (peak := scores[choice].max()) > -np.inf:
                plain, shaped = scores[choice] - peak, (scores[choice] - peak) / temperature
                scores[choice] = shaped + peak + np.log(np.exp(plain).sum() / np.exp(shaped).sum())
        return super().draw(scores)
