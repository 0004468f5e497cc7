"""transformers' `generate()` over a layered memory, on the fast loop whenever its arguments allow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import (
    EosTokenCriteria,
    GenerationMixin,
    MaxLengthCriteria,
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from moe_core.decoding.drafting import Drafter
from moe_core.decoding.loop import Writer, decode
from moe_core.decoding.sampling import Sampler
from moe_core.decoding.stepping import Step, has_forward_hooks
from moe_core.memory import LayeredKVMemory

# In the order in which the sampler applies them.
_PROCESSORS = [
    MinLengthLogitsProcessor,
    MinNewTokensLengthLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
]


def _is_plain_sampling(processors: Sequence[Any], criteria: Any, config: Any, options: dict[str, Any]) -> bool:
    kinds = [type(processor) for processor in processors]
    return (
        kinds == [kind for kind in _PROCESSORS if kind in kinds]
        and {type(criterion) for criterion in criteria} <= {MaxLengthCriteria, EosTokenCriteria}
        and criteria.max_length is not None
        and config.use_cache
        and not config.return_dict_in_generate
        and not any(options.get(name) for name in ("streamer", "synced_gpus", "cache"))
    )


class FastGenerationMixin(GenerationMixin):
    """For models whose `forward` takes and returns a `LayeredKVMemory` as `cache`, and takes `use_cache`.

    `prefix_inputs` names the arguments that only the first call reads.
    """

    prefix_inputs: tuple[str, ...] = ()

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def get_execution_device(self: Any) -> torch.device:
        """Return the device for inputs and the memory. Unlike `device`, it is not "meta" if weights are offloaded."""
        if self.device.type != "meta":
            return self.device
        hooks = (getattr(module, "_hf_hook", None) for module in self.modules())
        devices = (getattr(hook, "execution_device", None) for hook in hooks)
        return torch.device(next((device for device in devices if device is not None), "meta"))

    def start_decoding(self: Any, input_ids: Tensor, attention_mask: Tensor | None = None, **prefix: Tensor) -> Step:
        """Read the prefix and `input_ids`, which may be empty, and return the step that goes on from there."""
        # The step is recorded outside inference mode, so the memory must not be made inside it.
        with torch.inference_mode(False), torch.no_grad():
            memory = self(input_ids, attention_mask, use_cache=True, logits_to_keep=1, **prefix).cache
        return self.step_over(memory)

    def step_over(self: Any, memory: LayeredKVMemory) -> Step:
        """The fast step that adds one token to each row of `memory`."""
        return Step(lambda ids: self(ids, cache=memory).logits, memory, eager=has_forward_hooks(self))

    def prepare_inputs_for_generation(self: Any, input_ids: Tensor, **kwargs: Any) -> dict[str, Any]:
        memory, mask = kwargs.get("cache"), kwargs.get("attention_mask")
        device = self.get_execution_device()
        if memory is not None:
            return {"input_ids": input_ids[:, -1:].to(device), "cache": memory}

        given = {"input_ids": input_ids, "attention_mask": mask} | {key: kwargs.get(key) for key in self.prefix_inputs}
        inputs = {key: value.to(device) for key, value in given.items() if value is not None}
        return inputs | {"use_cache": kwargs.get("use_cache", False), "logits_to_keep": 1}

    def _update_model_kwargs_for_generation(self, outputs: Any, model_kwargs: Any, *args: Any, **kwargs: Any) -> Any:
        model_kwargs = super()._update_model_kwargs_for_generation(outputs, model_kwargs, *args, **kwargs)
        return model_kwargs if outputs.cache is None else model_kwargs | {"cache": outputs.cache}

    def _beam_search(self, *args: Any, **kwargs: Any) -> Any:
        # Beams change rows at every step, and a memory's rows stay where they are.
        if kwargs.get("cache") is not None:
            raise ValueError("Beam search cannot continue from a cache. Leave out cache, or set num_beams=1.")
        return super()._beam_search(*args, **kwargs | {"use_cache": False})

    def _extend_cache(self: Any, input_ids: Tensor, mask_length: int, options: dict[str, Any]) -> None:
        """Add to the caller's cache all the tokens that it lacks but the last, which the first step reads.

        As in transformers, the attention mask, of `mask_length` columns, covers the cached tokens and the new ones.
        `input_ids` holds either all of those or only the new ones.
        """
        memory, mask, device = options["cache"], options.get("attention_mask"), self.get_execution_device()
        if not isinstance(memory, LayeredKVMemory):
            raise TypeError(f"cache must be one that this model returned, got {type(memory).__name__}.")
        if len(memory.lengths) != len(input_ids):
            raise ValueError(f"cache has {len(memory.lengths)} rows, but generate has {len(input_ids)} sequences.")
        prefix = [options[key] for key in self.prefix_inputs if options.get(key) is not None]
        if not memory.pinned.any() and prefix and all(tensor.any() for tensor in prefix):
            raise ValueError(f"cache was made without {self.prefix_inputs[0]}. Pass it when you make the cache.")

        mask = (input_ids.new_ones(len(input_ids), mask_length) if mask is None else mask).to(device).bool()
        cached_counts = memory.lengths - memory.pinned
        is_new = mask & (mask.cumsum(1) > cached_counts[:, None])
        new_length = int(is_new.any(0).cummax(0).values.sum())
        if not is_new[:, -1].all() or new_length > input_ids.shape[1]:
            raise ValueError(
                f"cache holds {cached_counts.tolist()} tokens, and the input has {mask.sum(1).tolist()}. "
                "Each row of input_ids must have the cached tokens, and end in at least one more that is not padding."
            )
        if new_length > 1:
            new_ids = input_ids[:, -new_length:-1].to(device)
            self(new_ids, is_new[:, -new_length:-1], cache=memory, logits_to_keep=1)

    def _prefill_step(self: Any, input_ids: Tensor, options: dict[str, Any]) -> Step:
        """Return the step whose first call gives the logits after `input_ids`."""
        inputs = self.prepare_inputs_for_generation(input_ids, **options | {"use_cache": True})
        if has_forward_hooks(self):
            # Hooks see the calls that transformers' own loop makes: the whole prompt, then each token.
            outputs = self(**inputs)
            step = self.step_over(outputs.cache)
            step.prefill_logits = outputs.logits[:, -1].to("cpu", torch.float32, copy=True).numpy()
            return step

        sequences = {key: inputs[key][:, :-1] for key in ("input_ids", "attention_mask") if key in inputs}
        return self.start_decoding(**sequences, **{key: inputs[key] for key in self.prefix_inputs if key in inputs})

    def _sample(
        self: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **options: Any,
    ) -> Any:
        mask = options.get("attention_mask")
        if options.get("cache") is not None:
            # transformers drops a mask without padding, and keeps its length.
            mask_length = max(input_ids.shape[1], getattr(generation_config, "_mask_length", 0))
            self._extend_cache(input_ids, mask_length, options)

        ends_in_padding = mask is not None and not mask[:, -1].all()
        if ends_in_padding or not _is_plain_sampling(logits_processor, stopping_criteria, generation_config, options):
            return GenerationMixin._sample(
                self, input_ids, logits_processor, stopping_criteria, generation_config, **options
            )

        step = self._prefill_step(input_ids, options)
        rows: list[list[int]] = input_ids.tolist()
        seed = int(torch.randint(2**62, ())) if generation_config.do_sample else 0
        writers = [
            _write(tokens, seed, row, logits_processor, stopping_criteria, generation_config.do_sample)
            for row, tokens in enumerate(rows)
        ]
        decode(step, writers, drafters=[Drafter(tokens[:-1]) for tokens in rows if step.memory.max_rewind])

        padding, longest = generation_config._pad_token_tensor, max(map(len, rows))
        return input_ids.new_tensor([row + [int(padding) for _ in range(longest - len(row))] for row in rows])


def _write(tokens: list[int], seed: int, row: int, processors: Sequence[Any], criteria: Any, do_sample: bool) -> Writer:
    """Extend `tokens` as transformers' own loop would under these processors and stopping criteria."""
    sampler, min_length, too_early = Sampler(seed, row, temperature=float(do_sample)), 0, []
    for processor in processors:
        if isinstance(processor, MinLengthLogitsProcessor):
            min_length, too_early = max(min_length, processor.min_length), processor.eos_token_id.tolist()
        elif isinstance(processor, MinNewTokensLengthLogitsProcessor):
            shortest = processor.prompt_length_to_skip + processor.min_new_tokens
            min_length, too_early = max(min_length, shortest), processor.eos_token_id.tolist()
        elif isinstance(processor, TemperatureLogitsWarper):
            sampler.temperature *= processor.temperature
        elif isinstance(processor, TopKLogitsWarper):
            sampler.top_k = processor.top_k
        else:
            sampler.top_p = processor.top_p

    ends = {end for each in criteria if isinstance(each, EosTokenCriteria) for end in each.eos_token_id.tolist()}
    max_length = criteria.max_length
    while True:
        logits = yield tokens[-1]
        if len(tokens) < min_length:
            logits[too_early] = -np.inf

        tokens.append(sampler.draw(logits))
        if tokens[-1] in ends or len(tokens) >= max_length:
            return
