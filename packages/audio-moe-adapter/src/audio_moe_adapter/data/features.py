"""Frozen features, computed once. They are kept under the encoder's identity and the recording's content."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from torch import Tensor

from audio_moe_adapter.data.augmenting import augment
from audio_moe_adapter.data.items import Recording, get_path
from audio_moe_adapter.model.modeling import AudioMoeForConditionalGeneration
from audio_moe_adapter.model.processing import AudioMoeProcessor
from audio_moe_adapter.sound import Samples, Segment, explaining_files, log_warning
from moe_core import InputError
from moe_core.corpus.parallel import with_progress
from moe_core.files import atomic_output, user_path

# Raise this when the same file and encoder would give other features.
_VERSION = 2

_STREAM_FIELDS = "acoustic_stream", "semantic_stream", "encoder_taps", "frames_per_token", "stack_frames"
_FILES_AT_ONCE = 32
_CLIPS_AT_ONCE = 8


def _identity(model: AudioMoeForConditionalGeneration, processor: AudioMoeProcessor) -> str:
    """Taken from the weights themselves, because a name or a folder can come to hold others."""
    facts = [_VERSION, processor.silence_seconds, processor.normalize_loudness]
    facts += [getattr(model.config, name) for name in _STREAM_FIELDS]
    for part in model.config.parts[:-1]:
        facts += [
            zlib.crc32(each.detach().cpu().view(torch.uint8).numpy()) for each in getattr(model, part).parameters()
        ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


class FeatureCache:
    """Take 0 of a file is the recording itself, and the others are augmented. The folder can be deleted at any time."""

    def __init__(self, model: AudioMoeForConditionalGeneration, processor: AudioMoeProcessor, folder: str = "") -> None:
        top = user_path(folder) if folder else cached_assets_path("audio-moe-adapter", "features")
        self.folder = top / _identity(model, processor)
        self.keys: dict[Recording, str] = {}
        self.file_hashes: dict[Path, str] = {}
        self._warned: set[Recording] = set()

    def compute_key(self, file: Recording) -> str:
        """Return the content key of `file`, which for a segment includes its offset, and store it in `keys`."""
        if file not in self.keys:
            path = get_path(file)
            if path not in self.file_hashes:
                with explaining_files(), path.open("rb") as content:
                    self.file_hashes[path] = hashlib.file_digest(content, "sha256").hexdigest()[:32]
            key = self.file_hashes[path]
            if isinstance(file, Segment) and file.offset_seconds:
                key = hashlib.sha256(f"{key} {file.offset_seconds}".encode()).hexdigest()[:32]
            self.keys[file] = key
        return self.keys[file]

    def _path(self, file: Recording, take: int) -> Path:
        duration = f"-{file.duration_seconds}s" if isinstance(file, Segment) else ""
        return self.folder / self.keys[file][:2] / f"{self.keys[file]}{duration}-{take}.npy"

    def _get_warnings_path(self, file: Recording) -> Path:
        return self._path(file, 0).with_suffix(".txt")

    def _log_warnings(self, file: Recording) -> None:
        """Warnings are stored beside the features, so that a run that finds those cached reports them too."""
        if file not in self._warned and (path := self._get_warnings_path(file)).exists():
            self._warned.add(file)
            for reason in path.read_text("utf-8").splitlines():
                log_warning(file, reason)

    def get(self, file: Recording, take: int = 0) -> Tensor:
        """The features of a file that `fill` accepted, [tokens, width]."""
        return torch.from_numpy(np.load(self._path(file, take)))

    def fill(
        self,
        model: AudioMoeForConditionalGeneration,
        processor: AudioMoeProcessor,
        files: Iterable[Recording],
        takes: int = 1,
    ) -> dict[Recording, str]:
        """Compute what is missing, and return the reason for each file that cannot be used."""
        files, refused = list(dict.fromkeys(files)), {}

        def read_missing(file: Recording) -> list[tuple[Path, Samples]]:
            warnings: list[str] = []
            try:
                self.compute_key(file)
                if not (missing := [take for take in range(takes) if not self._path(file, take).exists()]):
                    return []
                samples = processor.read(file, warnings.append)
            except InputError as reason:
                refused[file] = str(reason)
                return []

            if warnings:
                with atomic_output(self._get_warnings_path(file), force=True) as partial:
                    partial.write_text("\n".join(warnings), "utf-8")
            rngs = {take: np.random.default_rng([int(self.keys[file], 16), take]) for take in missing}
            return [(self._path(file, take), augment(samples, rng) if take else samples) for take, rng in rngs.items()]

        starts = range(0, len(files), _FILES_AT_ONCE)
        with ThreadPoolExecutor() as pool:
            for start in with_progress(starts, "Listening", len(starts)):
                clips = dict(
                    each for read in pool.map(read_missing, files[start : start + _FILES_AT_ONCE]) for each in read
                )
                self._store(model, processor, clips)
        for file in files:
            if file not in refused:
                self._log_warnings(file)
        return refused

    def _store(
        self, model: AudioMoeForConditionalGeneration, processor: AudioMoeProcessor, clips: dict[Path, Samples]
    ) -> None:
        by_length = sorted(clips, key=lambda path: len(clips[path]))
        for start in range(0, len(by_length), _CLIPS_AT_ONCE):
            paths = by_length[start : start + _CLIPS_AT_ONCE]
            chunks = processor.encode_sound([clips[path] for path in paths])
            features = model.encode_audio(**{name: each.to(model.device) for name, each in chunks.items()})

            counts = [processor.count_tokens(clips[path]) for path in paths]
            for path, each in zip(paths, features.to("cpu", torch.float16).split(counts), strict=True):
                with atomic_output(path, force=True) as partial:
                    np.save(partial, each.numpy())
