"""The model's shape and switches."""

from typing import Any, Self

from transformers import PreTrainedConfig

from midilm.model.presets import preset_fields
from midilm.tokens import remi, vocabulary
from moe_core import InputError
from moe_core.balance import BalanceKind
from moe_core.errors import require_format

# A checkpoint has the lowest format that describes it: 1, 2 with `int8`, or 3 with `int8_storage`.
INT8_FORMAT_VERSION = 2
FORMAT_VERSION = 3

# These can change in a trained model.
ADJUSTABLE_FIELDS = {
    "max_music_tokens",
    "balance_loss",
    "balance_weight",
    "balance_per_sequence",
    "rope_base",
    "dropout",
}

_VOCABULARY_SIZES = {"bars": vocabulary.SIZE, "remi+": remi.SIZE}


class MidiLMConfig(PreTrainedConfig):
    """The model's shape and switches. The defaults are the starter's.

    `text_encoder` names a frozen Hub encoder; without one, text is looked up in a frozen table of words. The paper's
    ablations are `modality_isolation=False` (text shares the music's path), `use_experts=False` (that path is one
    MLP, as wide as the experts that a token would use), and both. With `int8`, the layers' matrices and the memory
    are int8 rows. In training, `dropout` falls on the outputs of attention and of the music's path.
    """

    model_type = "midilm"
    keys_to_ignore_at_inference = ["cache", "routings", "cross_entropy", "balance_loss"]  # noqa: RUF012

    format_version: int = 1
    int8: bool = False
    int8_storage: bool = False  # the file holds int8 rows, which `from_pretrained` dequantizes
    token_format: str = "bars"
    vocab_size: int = 0  # 0 takes the token format's
    max_music_tokens: int = 1024

    hidden_size: int = 256
    num_hidden_layers: int = 6
    num_attention_heads: int = 4
    num_key_value_heads: int = 2
    rope_base: float = 10_000.0
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    initializer_range: float = 0.02
    dropout: float = 0.0

    use_experts: bool = True
    num_experts: int = 8
    experts_per_token: int = 2
    intermediate_size: int = 192
    balance_loss: BalanceKind = "cv_squared"
    balance_weight: float = 0.01
    balance_per_sequence: bool = True

    modality_isolation: bool = True
    text_intermediate_size: int = 192
    max_text_tokens: int = 128
    text_encoder: str | None = None
    text_encoder_config: dict[str, Any] | None = None
    text_vocab_size: int = 36_864
    text_hidden_size: int = 64

    pad_token_id: int = vocabulary.PAD
    bos_token_id: int = vocabulary.BOS
    eos_token_id: int = vocabulary.EOS

    def __post_init__(self, **kwargs: Any) -> None:
        require_format("This checkpoint", self.format_version, FORMAT_VERSION, "midilm")
        if self.token_format not in _VOCABULARY_SIZES:
            raise InputError(f"token_format is {' or '.join(_VOCABULARY_SIZES)}, not '{self.token_format}'.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout}.")

        self.vocab_size = self.vocab_size or _VOCABULARY_SIZES[self.token_format]
        super().__post_init__(**kwargs)

    @classmethod
    def from_preset(cls, name: str, **changes: Any) -> Self:
        """`paper`, `base`, `starter` or `tiny`, with any fields changed."""
        return cls(**preset_fields(name) | changes)

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads
