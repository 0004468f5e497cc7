"""The `piano-continuation` pipeline."""

from typing import Any

from dsmr.performance import Performance
from dsmr.pianist import Pianist
from moe_core.pipelines import ProcessorPipeline


class PianoContinuationPipeline(ProcessorPipeline):
    """From a MIDI file to a longer Performance, or from None to a new one. It takes `Pianist.continue_`'s options."""

    def __call__(self, inputs: Any = None, **options: Any) -> Any:
        # Each piece has a memory of its own, so there is nothing to batch.
        options.pop("batch_size", None)
        if isinstance(inputs, list | tuple):
            return [self(each, **options) for each in inputs]
        return self.run_single(inputs, {}, self._forward_params | options, {})

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        return {"source": input_}

    def _forward(self, input_tensors: dict[str, Any], **options: Any) -> Any:
        pianist, source = Pianist(self.model, self.processor), input_tensors["source"]
        return {"performance": pianist.generate(**options) if source is None else pianist.continue_(source, **options)}

    def postprocess(self, model_outputs: Any, **_: Any) -> Performance:
        return model_outputs["performance"]
