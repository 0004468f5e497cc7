"""The model's shape, and the names of its pretrained parts."""

from typing import Any, Self

from transformers import PreTrainedConfig

from audio_moe_adapter.model.adapter import Layout
from audio_moe_adapter.model.presets import preset_fields
from audio_moe_adapter.model.pretrained import pin, resolve_moved_part
from moe_core import InputError
from moe_core.errors import require_format
from moe_core.files import PathLike

FORMAT_VERSION = 1

PRETRAINED_PARTS = ("encoder", "semantic_model", "language_model")

# These can change in a trained model.
ADJUSTABLE_FIELDS = {"balance_weight", "balance_per_sequence"}

# For a language model that states no limit.
_USUAL_CONTEXT = 32_768

# A chunk is 30 s, which is 1,500 of Whisper's frames.
CHUNK_FRAMES = 1500


def _shape_of(part: str, name: str, config: Any) -> dict[str, int]:
    if part == "language_model":
        text = config.get_text_config(decoder=True)
        width = getattr(text, "word_embed_proj_dim", None) or text.hidden_size
        return {"width": width, "context": getattr(text, "max_position_embeddings", None) or _USUAL_CONTEXT}

    if config.model_type != "whisper":
        raise InputError(f"The {part} must be a Whisper model, and '{name}' is a {config.model_type}.")
    shape = {"width": config.d_model, "layers": config.encoder_layers, "mel_bins": config.num_mel_bins}
    if part == "encoder":
        return shape

    pooling = getattr(config, "pooling_type", None), getattr(config, "pooling_position", None)
    if not getattr(config, "quantize_vocab_size", None) or pooling != ("avg", config.quantize_position):
        raise InputError(
            f"'{name}' is not a Whisper-VQ that averages frames and then quantises, as GLM-4-Voice's does."
        )
    return shape | {"frames_per_token": config.pooling_kernel_size}


class AudioMoeConfig(PreTrainedConfig):
    """The defaults are the starter's. Each pretrained part is a Hub id or a folder, with a revision and a shape.

    The acoustic stream reads `encoder_taps` evenly spaced layers, the last one included. The semantic stream is the
    Whisper-VQ `semantic_model`, or else the encoder's last layer through a fitted codebook. `dense` takes the baseline
    that is as large as the sparse adapter would be.

    The adapter's output is multiplied by `output_scale`. Embeddings far larger than those of words pass through a
    frozen language model almost unchanged, so every layer reads them directly, and the adapter learns faster.
    """

    model_type = "audio_moe_adapter"
    keys_to_ignore_at_inference = ["cache", "routing", "cross_entropy", "balance_loss"]  # noqa: RUF012

    format_version: int = FORMAT_VERSION

    encoder: str = "openai/whisper-base"
    encoder_revision: str | None = None
    encoder_shape: dict[str, int] | None = None
    semantic_model: str | None = None
    semantic_model_revision: str | None = None
    semantic_model_shape: dict[str, int] | None = None
    language_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    language_model_revision: str | None = None
    language_model_shape: dict[str, int] | None = None

    acoustic_stream: bool = True
    semantic_stream: bool = True
    encoder_taps: int = 3
    frames_per_token: int = 4
    stack_frames: bool = False
    codebook_size: int = 128
    silence_seconds: float = 2.0
    normalize_loudness: bool = True
    system_prompt: str = "Listen."

    hidden_size: int = 256
    num_experts: int = 8
    experts_per_token: int = 4
    expert_size: int | None = None
    shared_size: int | None = 704
    layout: Layout = "parallel"
    dense: bool = False
    output_scale: float = 100.0

    balance_weight: float = 0.01
    balance_per_sequence: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        require_format("This checkpoint", self.format_version, FORMAT_VERSION, "audio-moe-adapter")
        if not (self.acoustic_stream or self.semantic_stream):
            raise InputError("With acoustic_stream and semantic_stream both off, the model hears nothing. Keep one.")
        if CHUNK_FRAMES % self.frames_per_token:
            raise InputError(f"frames_per_token must divide {CHUNK_FRAMES}, as 2, 4, 5, 6 and 10 do.")
        super().__post_init__(**kwargs)

    @classmethod
    def from_preset(cls, name: str, **changes: Any) -> Self:
        """`paper`, `starter` or `tiny`, with any of its fields changed."""
        replaced = {f"{part}_shape": None for part in PRETRAINED_PARTS if part in changes}
        return cls(**preset_fields(name) | replaced | changes)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded: Any = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        config = loaded[0] if isinstance(loaded, tuple) else loaded
        config.resolve_moved_parts(pretrained_model_name_or_path)
        return loaded

    def resolve_moved_parts(self, checkpoint: PathLike) -> None:
        """Update the paths of the local parts that were moved together with the directory `checkpoint`."""
        self.update({part: resolve_moved_part(getattr(self, part), checkpoint) for part in self.parts})

    @property
    def parts(self) -> list[str]:
        """The pretrained parts that are used."""
        has_vq = self.semantic_stream and self.semantic_model is not None
        used = self.acoustic_stream or not has_vq, has_vq, True
        return [part for part, is_used in zip(PRETRAINED_PARTS, used, strict=True) if is_used]

    def look_up_parts(self, revisions: bool = True) -> None:
        """Fill in what is missing of the parts' shapes, and of their `revisions`."""
        for part in self.parts:
            name, revision = getattr(self, part), getattr(self, f"{part}_revision")
            if getattr(self, f"{part}_shape") is None or (revisions and revision is None):
                name, revision, config = pin(name, revision)
                self.update({part: name, f"{part}_revision": revision, f"{part}_shape": _shape_of(part, name, config)})

        if "semantic_model" in self.parts:
            hearing = {self.shape(part)["mel_bins"] for part in self.parts[:-1]}
            if len(hearing) > 1 or self.shape("semantic_model")["frames_per_token"] != self.frames_per_token:
                raise InputError("The Whisper-VQ must have the encoder's number of mel bins, and its frames_per_token.")

    def shape(self, part: str) -> dict[str, int]:
        return getattr(self, f"{part}_shape")

    @property
    def tapped_layers(self) -> list[int]:
        """The encoder's layers that the acoustic stream reads, counted from 1."""
        layers = self.shape("encoder")["layers"]
        return sorted({-(-layers * tap // self.encoder_taps) for tap in range(1, self.encoder_taps + 1)})

    @property
    def stream_sizes(self) -> tuple[int, int]:
        """The widths of a token's frozen features: acoustic, then semantic."""
        acoustic = semantic = 0
        if self.acoustic_stream:
            frames = self.frames_per_token if self.stack_frames else 1
            acoustic = self.shape("encoder")["width"] * len(self.tapped_layers) * frames
        if self.semantic_stream:
            semantic = self.shape("semantic_model" if self.semantic_model else "encoder")["width"]
        return acoustic, semantic
