"""Whisper's encoder on only the audio that exists, where transformers insists on 30 s."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder


def merge_frames(frames: Tensor, count: int, stack: bool) -> Tensor:
    """Each `count` frames of [chunks, frames, width] as one token: side by side, or their mean."""
    grouped = frames.unflatten(1, (-1, count))
    return grouped.flatten(2) if stack else grouped.mean(2)


def nearest_codes(vectors: Tensor, codebook: Tensor) -> Tensor:
    """The index of the closest row of `codebook` to each vector, found in fp32."""
    with torch.autocast(vectors.device.type, enabled=False):
        codes = codebook.float()
        return (codes.square().sum(1) - 2 * vectors.float() @ codes.T).argmin(-1)


class ShortWhisper(WhisperEncoder):
    """Takes log-mel frames of any even number up to 3,000. Padding changes nothing."""

    _keys_to_ignore_on_load_unexpected = [r"decoder\.", r"proj_out\.", r"layers\.\d+\."]  # noqa: RUF012

    def convolve(self, layer: nn.Conv1d, frames: Tensor) -> Tensor:
        return F.gelu(layer(frames))

    def visible(self, real: Tensor) -> Tensor | None:
        """What each frame may attend to, [chunks, 1, frames or 1, frames]. None is everything."""
        return None if real.all() else real[:, None, None]

    def layer_outputs(self, mel: Tensor, mask: Tensor) -> Iterator[Tensor]:
        """Each layer's states for `mel`, [chunks, bins, frames], at 50 a second. `mask` is false at padding."""
        real = mask.bool()
        hidden = self.convolve(self.conv1, mel.to(self.dtype) * real[:, None])
        hidden = self.convolve(self.conv2, hidden * real[:, None]).mT
        hidden = (hidden + self.embed_positions.weight[: hidden.shape[1]]).contiguous()

        visible = self.visible(real[:, ::2])
        bias = None if visible is None else hidden.new_zeros(visible.shape).masked_fill(~visible, -torch.inf)
        for layer in self.layers:
            hidden = layer(hidden, bias)
            yield hidden

    def forward(self, mel: Tensor, mask: Tensor, layers: list[int]) -> dict[int, Tensor]:
        """The normalised states of these layers, which count from 1."""
        outputs = {}
        for number, hidden in zip(range(1, max(layers) + 1), self.layer_outputs(mel, mask), strict=False):
            if number in layers:
                is_last = number == len(self.layers)
                outputs[number] = self.layer_norm(hidden) if is_last else F.layer_norm(hidden, hidden.shape[-1:])
        return outputs


class WhisperVQ(ShortWhisper):
    """A tokenizer in GLM-4-Voice's layout: the lower layers of an encoder, a mean over frames, and a codebook."""

    _keys_to_ignore_on_load_unexpected = [r"ema_", r"embed_positions2", r"layer_norm\.", r"layers\.\d+\."]  # noqa: RUF012

    def __init__(self, config: WhisperConfig) -> None:
        config.encoder_layers = config.quantize_position
        super().__init__(config)
        self.layer_norm = nn.Identity()
        self.codebook = nn.Embedding(config.quantize_vocab_size, config.d_model)

    def convolve(self, layer: nn.Conv1d, frames: Tensor) -> Tensor:
        if not getattr(self.config, "encoder_causal_convolution", False):
            return super().convolve(layer, frames)
        return F.gelu(F.conv1d(F.pad(frames, (2, 0)), layer.weight, layer.bias, layer.stride))

    def visible(self, real: Tensor) -> Tensor | None:
        if not (size := getattr(self.config, "quantize_causal_block_size", None)):
            return super().visible(real)
        blocks = torch.arange(real.shape[1], device=real.device) // size
        return real[:, None, None] & (blocks[:, None] >= blocks)

    def forward(self, mel: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """The codebook vectors of the semantic units, [chunks, tokens, width]."""
        for hidden in self.layer_outputs(mel, mask):  # noqa: B007
            pass
        pooled = merge_frames(hidden, self.config.pooling_kernel_size, False)
        return self.codebook(nearest_codes(pooled, self.codebook.weight))
