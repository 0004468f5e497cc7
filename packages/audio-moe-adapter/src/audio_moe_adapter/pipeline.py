"""The `audio-text-to-text` pipeline."""

from collections.abc import Iterator, Mapping
from typing import Any

from audio_moe_adapter.listener import Listener
from moe_core.pipelines import ProcessorPipeline


def _is_conversation(inputs: Any) -> bool:
    return isinstance(inputs, list | tuple) and bool(inputs) and isinstance(inputs[0], Mapping) and "role" in inputs[0]


class AudioTextToTextPipeline(ProcessorPipeline):
    """From a clip and a `question`, or from a conversation, to {"generated_text": …}. A list of either is a batch.

    It takes `Listener.ask`'s options, and with `choices` adds their `probabilities`.
    """

    def __call__(self, inputs: Any, question: str | None = None, **options: Any) -> Any:
        # The listener makes its own batches, of like lengths.
        options.pop("batch_size", None)
        options |= options.pop("generate_kwargs", {})
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        options = self._forward_params | options | ({} if question is None else {"question": question})
        is_batch = isinstance(inputs, list | tuple) and not _is_conversation(inputs)
        results = self.run_single(inputs if is_batch else [inputs], {}, options, {})
        return results if is_batch else results[0]

    def preprocess(self, input_: Any, **_: Any) -> Any:
        return input_

    def forward(self, model_inputs: Any, **options: Any) -> Any:
        # The inputs are files and samples, which are not for the device.
        return self._forward(model_inputs, **options)

    def _forward(self, input_tensors: Any, **options: Any) -> Any:
        listener = Listener(self.model, self.processor)
        is_chat = bool(input_tensors) and all(map(_is_conversation, input_tensors))
        return (listener.chat if is_chat else listener.ask)(input_tensors, **options)

    def postprocess(self, model_outputs: Any, **_: Any) -> list[dict[str, Any]]:
        results = [
            {"generated_text": str(each), "probabilities": getattr(each, "probabilities", None)}
            for each in model_outputs
        ]
        return [{name: value for name, value in each.items() if value is not None} for each in results]
