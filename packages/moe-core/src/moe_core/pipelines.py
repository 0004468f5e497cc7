"""What the packages' transformers pipelines share."""

from typing import Any

from transformers import Pipeline


class ProcessorPipeline(Pipeline):
    """A pipeline that needs only a model and its processor, and gives every option to `_forward`."""

    _load_processor = True
    _load_tokenizer = False
    _load_image_processor = False
    _load_feature_extractor = False

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, options, {}
