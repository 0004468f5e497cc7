"""The tokens of a live session, and the model's memory of them. Recent ones can be taken back."""

import time

import torch

from dsmr.model.modeling import DsmrForCausalLM
from moe_core.decoding import Logits

_MOST_REWOUND = 128

# A pass over many tokens reads the weights once, but has to copy the memory. It pays when steps would take this long.
_PASS_SECONDS = 0.15


class Context:
    """Callers append to `tokens`. The model reads them later, one short piece of work at a time."""

    def __init__(self, model: DsmrForCausalLM, tokens: list[int]) -> None:
        self.model, self.tokens = model, list(tokens)
        self.memory = model.new_memory(max_rewind=min(_MOST_REWOUND, model.config.segment_size))
        self._step = model.step_over(self.memory)
        self._read, self._step_seconds = 0, 0.0

        # The first step records itself, which must not happen once the clock runs.
        self._pass()
        self.logits: Logits = self._step(self.tokens[-1:])[0]
        self._read += 1

    @property
    def is_behind(self) -> bool:
        """Whether `logits` do not yet follow the last token."""
        return self._read < len(self.tokens)

    def read_on(self) -> None:
        if (len(self.tokens) - self._read - 1) * self._step_seconds > _PASS_SECONDS:
            self._pass()

        started = time.perf_counter()
        self.logits = self._step([self.tokens[self._read]])[0]
        self._read += 1

        # The least of late, so that one stall does not send a small model down the slower way.
        taken = time.perf_counter() - started
        self._step_seconds = min(taken, 1.1 * self._step_seconds or taken)

    def truncate(self, length: int) -> None:
        """Keep only the first `length` tokens."""
        if length < len(self.tokens) and length <= self._read:
            # The last one that stays is read again, for its logits.
            self.memory.rewind(self._read - length + 1)
            self._read = length - 1
        del self.tokens[length:]

    @torch.no_grad()
    def _pass(self) -> None:
        """Read all but the last token."""
        ids = torch.tensor([self.tokens[self._read : -1]], dtype=torch.int64, device=self.model.get_execution_device())
        self.model(ids, cache=self.memory, logits_to_keep=1)
        self._read = len(self.tokens) - 1
