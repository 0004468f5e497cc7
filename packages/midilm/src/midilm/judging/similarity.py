"""How well music matches its caption, by two pretrained judges: CLAP on its sound, and CLaMP 3 on its notes."""

import os
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub.errors import HFValidationError

from midilm.judging.captions import Caption
from moe_core import InputError
from moe_core.hub import require_reachable
from moe_core.loading import without_progress_bars
from moe_core.midi.reading import read_messages
from moe_core.midi.rendering import SAMPLE_RATE, render

CLAP = "laion/larger_clap_music_and_speech"

_CHUNK_SECONDS, _SHORTEST_SECONDS = 20, 2
_CLAMP_SCRIPT = "clamp3_score.py"


class Clap:
    """The mean cosine between a caption and the rendered music in chunks of 20 s, of which CLAP takes its share."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoProcessor, ClapModel

        require_reachable(name)
        try:
            with without_progress_bars():
                self.model = ClapModel.from_pretrained(name).to(device).eval()
            self.processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
        except (OSError, HFValidationError) as error:
            raise InputError(f"the weights of '{name}' could not be had") from error

    @torch.no_grad()
    def __call__(self, path: Path, caption: str) -> float:
        sound = render(read_messages(path)).mean(1, dtype=np.float32)
        sound /= max(1.0, np.abs(sound).max())
        size = _CHUNK_SECONDS * SAMPLE_RATE
        starts = range(0, max(1, len(sound) - _SHORTEST_SECONDS * SAMPLE_RATE), size)

        # The feature extractor crops each chunk at random, by NumPy's global generator.
        state = np.random.get_state()
        np.random.seed(0)
        try:
            chunks = [sound[start : start + size] for start in starts]
            audio = self.processor.feature_extractor(chunks, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        finally:
            np.random.set_state(state)

        text = self.processor.tokenizer(caption, truncation=True, return_tensors="pt").to(self.model.device)
        output = self.model(
            input_ids=text["input_ids"],
            attention_mask=text["attention_mask"],
            **audio.to(self.model.device, torch.float32),
        )
        return float(F.cosine_similarity(output.audio_embeds, output.text_embeds).mean())


class Clamp:
    """CLaMP 3 cannot be installed with pip, so its own script runs in its own `folder`, with its own `python`."""

    def __init__(self, folder: Path, python: Path | None) -> None:
        if not (folder / _CLAMP_SCRIPT).is_file():
            raise InputError(f"{folder} has no {_CLAMP_SCRIPT}. Give the folder of a clone of CLaMP 3.")
        self.folder, self.python = folder, shutil.which(python or sys.executable)
        if not self.python:
            raise InputError(f"{python} is no program. Give the python of CLaMP 3's environment.")

    def __call__(self, sample: Mapping[Caption, Path]) -> float:
        """The mean similarity of each file to its caption."""
        with TemporaryDirectory() as scratch:
            # The script keeps features under a folder's name, and would take old ones for a name that it has seen.
            music, texts = (Path(scratch, f"{kind}-{uuid.uuid4().hex}") for kind in ("midi", "text"))
            music.mkdir()
            texts.mkdir()
            for caption, path in sample.items():
                shutil.copyfile(path, music / f"{caption.number}.mid")
                (texts / f"{caption.number}.txt").write_text(caption.text, "utf-8")

            # It starts further scripts with whichever python comes first on the PATH.
            python = os.path.abspath(str(self.python))
            environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", "")])}
            command = [python, _CLAMP_SCRIPT, str(music), str(texts)]
            done = subprocess.run(
                command, cwd=self.folder, env=environment, capture_output=True, text=True, errors="replace"
            )

        if match := re.search(r"pairwise similarity: (-?[\d.]+)", done.stdout, re.IGNORECASE):
            return float(match[1])
        last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise InputError(f"its script gave no pairwise similarity ({last_words})")
