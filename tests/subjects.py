"""The three models at their smallest, each with a little data, for what must hold of all."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch
from recitals import write_recital
from safetensors.torch import load_file
from small_parts import write_language_model, write_whisper
from tokenizers import Tokenizer, models, pre_tokenizers
from tones import write_classes
from transformers import PreTrainedTokenizerFast
from tunes import write_tune

import audio_moe_adapter
import dsmr
import midilm

PACKAGES = ["midilm", "dsmr", "audio_moe_adapter"]
LORA_PATHS = {"midilm": "all", "dsmr": "all", "audio_moe_adapter": "adapter"}

QUICK = {"steps": 4, "batch_size": 4, "micro_batch_size": 2, "validation_examples": 3, "mixed_precision": "no"}
QUICK |= {"warmup_steps": 1, "learning_rate": 1e-3, "optimizer": "adamw"}


def _midilm(folder, width):
    for seed in range(8):
        write_tune(folder / "data" / f"{seed}.mid", seed)
    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "in": 2, "flute": 3}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()

    sizes = dict.fromkeys(["hidden_size", "intermediate_size", "text_intermediate_size"], width)
    config = midilm.MidiLMConfig.from_preset("tiny", text_vocab_size=4, max_music_tokens=96, **sizes)
    processor = midilm.MidiLMProcessor(PreTrainedTokenizerFast(tokenizer_object=words))
    return midilm.MidiLMForConditionalGeneration(config), processor


def _dsmr(folder, width):
    (folder / "data").mkdir()
    for seed in range(6):
        write_recital(folder / "data" / f"{seed}.mid", seed, notes=15 + 10 * seed)
    config = dsmr.DsmrConfig.from_preset("tiny", hidden_size=width, intermediate_size=width)
    return dsmr.DsmrForCausalLM(config), dsmr.DsmrProcessor.from_config(config)


def _audio_moe_adapter(folder, width):
    write_classes(folder / "data", count=3)
    few_words = {"vocab_size": 4, "max_target_positions": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    encoder = write_whisper(folder / "whisper", d_model=8, decoder_start_token_id=1, **few_words)
    parts = {"encoder": encoder, "language_model": write_language_model(folder / "qwen3", width=width)}

    config = audio_moe_adapter.AudioMoeConfig.from_preset("tiny", hidden_size=width, silence_seconds=0.2, **parts)
    model = audio_moe_adapter.AudioMoeForConditionalGeneration(config)
    return model, audio_moe_adapter.AudioMoeProcessor.from_config(config)


@dataclass(frozen=True)
class Subject:
    """`folder` holds an untrained model in `base`, and `data`."""

    name: str
    folder: Path

    @classmethod
    def made_in(cls, folder, name, width=40):
        torch.manual_seed(0)
        for part in globals()[f"_{name}"](folder, width):
            part.save_pretrained(folder / "base")
        return cls(name, folder)

    @property
    def package(self):
        return import_module(self.name)

    def load(self, model=None):
        return self.package.load(model or self.folder / "base", "cpu", "float32")

    def train(self, run, resume=False, **settings):
        start = {} if "preset" in settings else {"model": self.folder / "base"}
        given = settings if resume else start | QUICK | settings
        return self.package.train(self.folder / "data", run, resume=resume, device="cpu", **given)

    def files(self):
        return sorted(path for path in (self.folder / "data").rglob("*") if path.is_file())

    def batch(self, processor, files):
        """Inputs with labels, as the manual makes them."""
        if self.name == "midilm":
            return processor(text=["a flute"] * len(files), midi=files)
        if self.name == "dsmr":
            return processor(files, labels=True)
        chats = [
            [
                {"role": "user", "content": [{"type": "audio", "path": file}, {"type": "text", "text": "What?"}]},
                {"role": "assistant", "content": Path(file).parent.name},
            ]
            for file in files
        ]
        return processor.apply_chat_template(chats, tokenize=True, output_labels=True)

    @torch.no_grad()
    def logits(self, model, processor):
        return model(**self.batch(processor, self.files()[:2])).logits[:, -3:, :8]

    def logits_of(self, name):
        loaded = self.load(name)
        return self.logits(loaded.model, loaded.processor)


def weights_in(run):
    return load_file(run / "model.safetensors")
