"""audio-moe-adapter against the same parts run the usual way in transformers."""

import wave
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from timing import Bench, in_turn, rate, report, seconds
from transformers import AutoModelForCausalLM, WhisperFeatureExtractor, WhisperModel

import audio_moe_adapter
from audio_moe_adapter import DenseAdapter, Listener, MoeAdapter
from audio_moe_adapter.model.chat import flatten, turn

QUESTION, CLASSES, CLIPS_PER_CLASS = "What is this sound?", ["door", "kettle", "bell", "fan", "tap"], 20
ANSWER_TOKENS, BATCH_SIZE, STEPS = 4, 16, 40


def write_clip(path: Path, length: float, rng: np.random.Generator) -> Path:
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(rng.integers(-9000, 9000, int(16_000 * length)).astype("<i2").tobytes())
    return path


class Usual:
    """transformers' Whisper on 30 s, the same adapter, and transformers' language model.

    The padding's tokens are dropped before the language model, as Qwen2-Audio does. Keeping them would be slower still.
    """

    def __init__(self, listener: Listener) -> None:
        self.listener, model = listener, listener.model
        self.extractor = WhisperFeatureExtractor.from_pretrained(model.config.encoder)
        self.encoder = WhisperModel.from_pretrained(model.config.encoder, dtype=model.dtype).encoder.to(model.device)
        self.text = AutoModelForCausalLM.from_pretrained(model.config.language_model, dtype=model.dtype).to(
            model.device
        )
        self.text.requires_grad_(False)

    def inputs(self, paths: list[Path], answers: list[str]) -> dict[str, Any]:
        model, processor = self.listener.pair
        clips = [processor.read(path) for path in paths]
        mel = self.extractor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        with torch.no_grad():
            states = self.encoder(mel.to(model.device, model.dtype), output_hidden_states=True).hidden_states
        layers = [*model.config.tapped_layers, -1]
        merged = torch.cat([states[layer].unflatten(1, (-1, 4)).mean(2) for layer in layers], dim=-1)

        rows, counts = [], [processor.count_tokens(clip) for clip in clips]
        for count, answer in zip(counts, answers or [None], strict=True):
            chat = [turn("user", QUESTION, None), *([turn("assistant", answer)] if answer else [])]
            text, spans = processor.render(flatten(chat)[0], add_generation_prompt=not answer)
            rows.append(processor.tokenize(text, [count], spans))

        batch = {name: each.to(model.device) for name, each in processor.pad(rows, bool(answers)).items()}
        features = torch.cat([each[:count] for each, count in zip(merged, counts, strict=True)])
        return batch | {"inputs_embeds": model.embed(batch.pop("input_ids"), batch.pop("audio_mask"), features)[0]}

    @torch.no_grad()
    def ask(self, path: Path, **options: Any) -> None:
        inputs = self.inputs([path], [])
        self.text.generate(inputs_embeds=inputs["inputs_embeds"], attention_mask=inputs["attention_mask"], **options)

    def train(self, paths: list[Path], steps: int) -> None:
        optimizer = torch.optim.AdamW([each for each in self.listener.model.parameters() if each.requires_grad], 1e-4)
        for step in range(steps):
            chosen = [paths[(step * BATCH_SIZE + row) % len(paths)] for row in range(BATCH_SIZE)]
            inputs = self.inputs(chosen, [path.parent.name for path in chosen])
            self.text(**{name: inputs[name] for name in ("inputs_embeds", "attention_mask", "labels")}).loss.backward()
            optimizer.step()
            optimizer.zero_grad()


def _askers(bench: Bench) -> dict[str, Any]:
    listener = audio_moe_adapter.load(device=bench.device)
    return {"ours": partial(listener.ask, question=QUESTION), "transformers": Usual(listener).ask}


def answering(bench: Bench) -> None:
    """The time of an answer's later tokens alone: that of 49 tokens, less that of one."""

    def speed(ask: Any, path: Path) -> float:
        short, long = (seconds(partial(ask, path, max_new_tokens=n, min_new_tokens=n)) for n in (1, 49))
        return 48 / (long - short)

    with TemporaryDirectory() as folder:
        path = write_clip(Path(folder, "clip.wav"), 3, np.random.default_rng(0))
        speeds = in_turn({name: partial(speed, ask, path) for name, ask in _askers(bench).items()}, bench.rounds)
    report("audio starter, answer tokens", speeds.pop("ours"), speeds)


def asking(bench: Bench) -> None:
    askers, lengths = _askers(bench), {"max_new_tokens": ANSWER_TOKENS, "min_new_tokens": ANSWER_TOKENS}
    with TemporaryDirectory() as folder:
        for length in (1, 3, 10, 29):
            path = write_clip(Path(folder, "clip.wav"), length, np.random.default_rng(0))
            works = {name: rate(partial(ask, path, **lengths), 1) for name, ask in askers.items()}
            speeds = in_turn(works, 3 * bench.rounds)
            report(f"audio starter, answers a second about {length} s", speeds.pop("ours"), speeds)


def audio_training(bench: Bench) -> None:
    """Ours is the whole of `train` from an empty cache, with loading and saving. The usual way is its steps alone."""
    rng, usual = np.random.default_rng(0), Usual(audio_moe_adapter.load(device=bench.device))
    with TemporaryDirectory() as data, TemporaryDirectory() as place:
        paths = [write_clip(Path(data, name, f"{n}.wav"), 3, rng) for n in range(CLIPS_PER_CLASS) for name in CLASSES]
        plain = {"steps": STEPS, "batch_size": BATCH_SIZE, "hold_out": 0.0, "follow_ups": 0.0, "thinned": 0.0}
        ours = partial(audio_moe_adapter.train, data, f"{place}/run", cache=place, device=str(bench.device), **plain)
        own, theirs = rate(ours, STEPS)(), rate(partial(usual.train, paths, STEPS // 4), STEPS // 4)()
    report(f"audio starter, steps a second on {BATCH_SIZE} clips of 3 s", own, {"transformers": theirs})


def adapters(bench: Bench) -> None:
    """At the paper's size, with random weights."""
    sparse, place = MoeAdapter(2560, 2048), {"device": bench.device, "dtype": bench.dtype}
    twins = {"ours": sparse.to(**place), "its dense twin": DenseAdapter.matching(sparse).to(**place)}

    def run(adapter: torch.nn.Module, hidden: torch.Tensor, backward: bool) -> None:
        with torch.set_grad_enabled(backward):
            output = adapter(hidden)[0]
        if backward:
            output.backward(output.detach())
            adapter.zero_grad()

    for tokens, backward in ((38, False), (375, False), (3000, False), (3000, True)):
        hidden = torch.randn(tokens, 2560, **place, requires_grad=backward)
        works = {name: rate(partial(run, adapter, hidden, backward), tokens) for name, adapter in twins.items()}
        speeds = in_turn(works, bench.rounds * (1 if tokens > 999 else 4))
        report(f"the paper's adapter, {tokens} tokens{', and backward' * backward}", speeds.pop("ours"), speeds)
