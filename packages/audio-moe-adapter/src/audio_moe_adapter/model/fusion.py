"""The two streams: frozen features, each projected to the adapter's width, and added."""

import torch
from torch import Tensor, nn

from audio_moe_adapter.model.configuration import AudioMoeConfig
from audio_moe_adapter.model.whisper import nearest_codes
from moe_core.dense import Linear

_KMEANS_ROUNDS = 20
_VECTORS_AT_ONCE = 4096


def fit_codebook(vectors: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """`size` centres by k-means. With fewer vectors than that, some centres repeat."""
    order = torch.randperm(len(vectors), generator=generator)
    centres = vectors[order[torch.arange(size) % len(order)]]

    for _ in range(_KMEANS_ROUNDS):
        codes = torch.cat([nearest_codes(part, centres) for part in vectors.split(_VECTORS_AT_ONCE)])
        counts = codes.bincount(minlength=size)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, codes, vectors)
        centres = torch.where(counts > 0, sums / counts.clamp(min=1), centres)
    return centres


class Fusion(nn.Module):
    """Features are standardised first: a few of Whisper's channels are so large that they would drown the rest."""

    mean: Tensor
    scale: Tensor
    codebook: Tensor | None

    def __init__(self, config: AudioMoeConfig) -> None:
        super().__init__()
        acoustic, semantic = self.sizes = config.stream_sizes
        self.acoustic_proj = Linear(acoustic, config.hidden_size) if acoustic else None
        self.semantic_proj = Linear(semantic, config.hidden_size) if semantic else None

        # A Whisper-VQ's features are quantised already.
        fitted = semantic and not config.semantic_model
        self.register_buffer("mean", torch.zeros(acoustic + semantic))
        self.register_buffer("scale", torch.ones(acoustic + semantic))
        self.register_buffer("codebook", torch.randn(config.codebook_size, semantic) if fitted else None)

    def standardized(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) / self.scale

    @torch.no_grad()
    def fit(self, features: Tensor, seed: int = 0) -> None:
        """Take the means, scales and codebook from a sample of the training audio's features, [tokens, width]."""
        features = features.to(self.mean.device, torch.float32)
        deviations = features.std(0, correction=0)

        # Rounded as they may be stored, so that a lower precision later changes no code.
        self.mean.copy_(features.mean(0).bfloat16())
        self.scale.copy_(deviations.clamp(min=0.05 * float(deviations.mean()) + 1e-6).bfloat16())
        if self.codebook is not None:
            vectors = self.standardized(features)[:, self.sizes[0] :].contiguous()
            centres = fit_codebook(vectors, len(self.codebook), torch.Generator().manual_seed(seed))
            self.codebook.copy_(centres.bfloat16())

    def forward(self, features: Tensor) -> Tensor:
        """From [tokens, acoustic + semantic] to [tokens, hidden]."""
        acoustic, semantic = self.standardized(features).split(list(self.sizes), dim=-1)
        if self.codebook is not None:
            semantic = self.codebook[nearest_codes(semantic, self.codebook)]

        streams = (self.acoustic_proj, acoustic), (self.semantic_proj, semantic)
        first, *others = (project(stream.to(self.mean.dtype)) for project, stream in streams if project is not None)
        return sum(others, first)
