"""The `text-to-midi` pipeline."""

from typing import Any

from midilm.composer import Composer
from midilm.song import Song
from moe_core.pipelines import ProcessorPipeline


class TextToMidiPipeline(ProcessorPipeline):
    """From a prompt to a Song, or from a list to a list. It takes the options of `Composer.generate_each`."""

    def __call__(self, inputs: Any, *args: Any, **options: Any) -> Any:
        # The composer batches a list itself, and gives each row its own random numbers.
        options.pop("batch_size", None)
        if isinstance(inputs, list | tuple):
            return self.forward({"prompt": inputs}, **self._forward_params | options)["songs"]
        return super().__call__(inputs, *args, **options)

    def preprocess(self, input_: str, **_: Any) -> dict[str, Any]:
        return {"prompt": input_}

    def _forward(self, input_tensors: dict[str, Any], **options: Any) -> Any:
        model: Any = self.model
        processor: Any = self.processor
        return {"songs": Composer(model, processor).generate(input_tensors["prompt"], **options)}

    def postprocess(self, model_outputs: Any, **_: Any) -> Song:
        return model_outputs["songs"]
