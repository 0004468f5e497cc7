"""midilm against llama.cpp and transformers' Mixtral."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import llama
import torch
from timing import Bench, in_turn, rate, report
from torch.nn.utils import parametrize
from transformers import AutoModelForCausalLM, MixtralConfig

import midilm
from midilm.composing.accents import accented_tracks, without_accents

PROMPTS = [
    "a gentle lullaby in F major for music box and harp",
    "a brass band march, 112 BPM",
    "funk with clavinet, slap bass and drums",
    "a sombre chorale for church organ in C minor",
    "an Irish jig for fiddle and accordion",
    "driving rock with two electric guitars, bass and drums",
    "a wistful piece for flute, viola and piano",
    "a grand overture for orchestra",
]

SEEDS = range(100, 102)

Measurements = dict[str, Callable[[], float]]


def mixtral_like(config: midilm.MidiLMConfig, bench: Bench, dtype: torch.dtype) -> Any:
    """The music path's shape. Mixtral has no text side to run."""
    shared = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    fields = {name: getattr(config, name) for name in [*shared.split(), "tie_word_embeddings", "pad_token_id"]}
    shape = MixtralConfig(**fields, num_local_experts=config.num_experts, num_experts_per_tok=config.experts_per_token)
    with bench.device:
        return AutoModelForCausalLM.from_config(shape, dtype=dtype).eval()


def random_model(config: midilm.MidiLMConfig, bench: Bench, dtype: torch.dtype) -> Any:
    with bench.device:
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def active_weights(model: Any, in_bytes: bool) -> float:
    """What one music token passes through."""
    config, total = model.config, 0.0
    for name, weight in model.state_dict().items():
        if not name.startswith(("text_", "embed_tokens")) and ".text_" not in name:
            share = config.experts_per_token / config.num_experts if ".experts." in name else 1
            total += share * (weight.nbytes if in_bytes else weight.numel())
    return total


def _llama(bench: Bench, model: Path, **sizes: int) -> Measurements:
    measure = partial(llama.speed, llama.build(bench.cache), model, **sizes)
    return {f"llama.cpp, flash attention {flash}": partial(measure, flash) for flash in ("on", "off")}


def _mixtral(bench: Bench, config: midilm.MidiLMConfig, streams: int, tokens: int) -> Measurements:
    model = mixtral_like(config, bench, bench.dtype)
    ids = torch.randint(3, model.config.vocab_size, (streams, 16), device=model.device)
    options = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": True, "top_k": 0}

    def write(experts: str, **more: Any) -> None:
        model.set_experts_implementation(experts)
        model.generate(ids, attention_mask=torch.ones_like(ids), **options, **more)

    writers = {experts: partial(write, experts) for experts in ("eager", "grouped_mm", "batched_mm")}
    if bench.compiled:
        writers["compiled"] = partial(write, "batched_mm", cache_implementation="static")
    return {f"Mixtral, {name}": rate(each, streams * tokens) for name, each in writers.items()}


def _tokens(composer: midilm.Composer, written: list[midilm.Song]) -> int:
    """Chords, which the model also wrote, and any bars that it read again, are not counted. Nor are added accents."""
    pieces = (without_accents(song.piece, accented_tracks(song.piece)) for song in written)
    return sum(len(composer.processor.encode_music(piece)) for piece in pieces)


def _song_rate(composer: midilm.Composer, streams: int, seeds: range, **options: Any) -> float:
    """The songs' tokens, over all the time that `generate` takes."""
    start, batches = (
        time.perf_counter(),
        [PROMPTS[first : first + streams] for first in range(0, len(PROMPTS), streams)],
    )
    written = [song for seed in seeds for batch in batches for song in composer.generate(batch, seed=seed, **options)]
    taken = time.perf_counter() - start
    return _tokens(composer, written) / taken


def songs(bench: Bench) -> None:
    """The starter on real prompts, with its grammar and steering. Guidance, which no peer runs, doubles the rows."""
    composer = midilm.load(device=bench.device)
    ways = {"token by token": {"guidance": 1, "drafts": False}, "with drafts": {"guidance": 1}, "with guidance too": {}}

    length = _tokens(composer, composer.generate(PROMPTS, seed=SEEDS[0], guidance=1)) // len(PROMPTS)

    # A token costs more the more come before it. The peer writes as many as a mean song has, and also only a few.
    with TemporaryDirectory() as folder:
        for streams in (1, 8):
            if bench.device.type == "cpu":
                file = llama.write_model(Path(folder, "model.gguf"), composer.model.config, bench.dtype_name)
                peers, early = (_llama(bench, file, write=each, streams=streams) for each in (length, 256))
                early = {f"{name}, first 256 tokens": each for name, each in early.items()}
            else:
                peers, early = _mixtral(bench, composer.model.config, streams, 256), {}

            ours = {way: partial(_song_rate, composer, streams, SEEDS, **each) for way, each in ways.items()}
            speeds = in_turn(ours | peers | early, bench.rounds)
            for way, against in [*((way, peers) for way in ways), *[("with drafts", early)] * bool(early)]:
                work = f"midilm starter, {streams} stream{'s' * (streams > 1)}, {way}"
                report(work, speeds[way], {name: speeds[name] for name in against})


def paper_decoding(bench: Bench) -> None:
    """Random weights, through `model.generate` with sampling. Only our time includes reading a prompt."""
    config, tokens = midilm.MidiLMConfig.from_preset(bench.paper), 128 if bench.device.type == "cpu" else 256
    model = random_model(config, bench, bench.dtype)
    prompt = {"text_input_ids": torch.randint(1000, (1, 12), device=bench.device)}
    ids = torch.randint(3, config.vocab_size, (1, 1024), device=bench.device)
    write = partial(model.generate, ids[:, :1], **prompt, max_new_tokens=tokens, min_new_tokens=tokens)
    read = torch.no_grad()(partial(model, ids, **prompt, use_cache=True, logits_to_keep=1))

    def against(work: str, ours: Callable[[], float], peers: Measurements, cost: float, limit: Any) -> None:
        speeds = in_turn({"ours": ours, "limit": limit} | peers, bench.rounds)
        own, share = speeds["ours"], cost * speeds["ours"] / speeds["limit"]
        report(f"midilm {bench.paper}, {work}", own, {name: speeds[name] for name in peers}, share)

    def writing(dtype: str, peers: Measurements) -> None:
        against(f"1 stream, {dtype}", rate(write, tokens), peers, active_weights(model, True), bench.bandwidth)

    if bench.device.type != "cpu":
        writing(bench.dtype_name, _mixtral(bench, config, 1, tokens))
        return

    with TemporaryDirectory() as folder:
        file = llama.write_model(Path(folder, "model.gguf"), config, bench.dtype_name)
        writing(bench.dtype_name, _llama(bench, file, write=tokens // 2))
        attention = 2 * config.num_hidden_layers * config.hidden_size * ids.numel()
        work, cost = "reading 1,024 tokens", 2 * active_weights(model, False) + attention
        against(work, rate(read, ids.numel()), _llama(bench, file, read=ids.numel()), cost, bench.flops)

        model.to_int8()
        writing("int8", _llama(bench, llama.write_model(file, config, "int8"), write=tokens // 2))


class _Cast(torch.nn.Module):
    """Mixtral's grouped experts ignore autocast, and would run in fp32."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.to(self.dtype)


def midilm_training(bench: Bench) -> None:
    """The starter's shape on a CPU, and the paper's on a GPU. Both have a balance loss; ours also reads a caption."""
    preset = "starter" if bench.device.type == "cpu" else bench.paper
    config = midilm.MidiLMConfig.from_preset(preset)
    ours, theirs = random_model(config, bench, torch.float32), mixtral_like(config, bench, torch.float32)
    ids = torch.randint(3, config.vocab_size, (4, config.max_music_tokens), device=bench.device)
    text = torch.randint(1000, (4, 32), device=bench.device)

    for layer in theirs.model.layers:
        for name in ("gate_up_proj", "down_proj"):
            parametrize.register_parametrization(layer.mlp.experts, name, _Cast(bench.dtype), unsafe=True)

    call: Any = theirs
    step = bench.training_step(theirs, lambda: call(ids, labels=ids, output_router_logits=True, use_cache=False).loss)

    def their_step(experts: str, attention: str, model: Any) -> None:
        nonlocal call
        call = model
        theirs.set_experts_implementation(experts)
        theirs.set_attn_implementation(attention)
        with parametrize.cached() if experts == "eager" else nullcontext():
            step()

    attentions = ("sdpa", "eager") if bench.device.type == "cpu" else ("sdpa",)
    settings = [(experts, attention) for experts in ("eager", "grouped_mm") for attention in attentions]
    steps = {f"Mixtral, {' and '.join(each)}": partial(their_step, *each, theirs) for each in settings}
    if bench.compiled:
        steps["Mixtral, compiled"] = partial(their_step, "grouped_mm", "sdpa", torch.compile(theirs))
    steps["ours"] = bench.training_step(ours, lambda: ours(ids, text_input_ids=text, labels=ids).loss)

    speeds = in_turn({name: rate(each, ids.numel()) for name, each in steps.items()}, bench.rounds)
    cost = 6 * (active_weights(ours, False) + config.num_hidden_layers * config.hidden_size * ids.shape[1])
    own = speeds.pop("ours")
    report(f"midilm {preset}, training on 4 × {ids.shape[1]:,} tokens", own, speeds, cost * own / bench.flops())


def busy(bench: Bench) -> None:
    """Songs while another process keeps one core busy, against songs on the idle machine."""
    measure = partial(_song_rate, midilm.load(device=bench.device), 1, range(1))

    def beside_another() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                return measure()
            finally:
                other.kill()

    speeds = in_turn({"ourselves, idle": measure, "busy": beside_another}, bench.rounds)
    report("midilm starter, beside a busy process", speeds.pop("busy"), speeds)
