"""dsmr against the machine's bandwidth, its paper's way of decoding, and x-transformers."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from timing import Bench, in_turn, rate, report, seconds
from torch import Tensor
from transformers import AutoModel

import dsmr
from dsmr.model.memory import PerformanceMemory
from dsmr.playing.improvising import Improviser
from dsmr.playing.sampling import PianoSampler
from dsmr.tokens.vocabulary import BOS, STEPS_PER_SECOND
from moe_core.decoding import Writer, decode
from moe_core.devices import peak_bytes
from moe_core.ops.int8 import stored_as, stored_width


def random_model(
    preset: str, device: torch.device, dtype: torch.dtype = torch.float32, **changes: Any
) -> dsmr.DsmrForCausalLM:
    with device:
        return AutoModel.from_config(dsmr.DsmrConfig.from_preset(preset, **changes), dtype=dtype).with_precision(dtype)


def fill(memory: PerformanceMemory) -> PerformanceMemory:
    """As after an hour's playing, at the start of a segment."""
    for layer in memory.layers:
        for stored in (layer.keys, layer.values):
            width = stored.shape[-1] - stored_width(0, stored.dtype)
            stored.copy_(stored_as(torch.randn(*stored.shape[1:-1], width, device=stored.device), stored.dtype))
    memory.advance(160 * memory.segment)
    return memory


class Concatenating:
    """The same weights, decoded as the paper does: append to each cache, attend, and slice it to its horizon."""

    def __init__(self, model: dsmr.DsmrForCausalLM) -> None:
        self.model, self.position, config = model, 10**5, model.config
        shapes = [(1, config.num_key_value_heads, horizon, config.head_size) for horizon in config.horizons]
        self.caches = [list(torch.randn(2, *shape, dtype=model.dtype, device=model.device)) for shape in shapes]
        self.frequencies = config.rope_base ** -torch.arange(0, 1, 2 / config.head_size, device=model.device)

    @torch.inference_mode()
    def __call__(self, tokens: list[int]) -> Tensor:
        model, config, angles = self.model, self.model.config, self.position * self.frequencies
        cosines, sines = angles.cos().to(model.dtype), angles.sin().to(model.dtype)
        hidden = model.embed_tokens.weight[tokens]

        def normed(module: Any) -> Tensor:
            return F.rms_norm(hidden, hidden.shape[1:], module.weight)

        def rotated(heads: Tensor) -> Tensor:
            x, y = heads.chunk(2, -1)
            return torch.cat([x * cosines - y * sines, y * cosines + x * sines], -1)

        for layer, cache in zip(model.layers, self.caches, strict=True):
            heads = F.linear(normed(layer.attention_norm), layer.attention.qkv_proj.weight)
            query, key, value = heads.view(1, -1, 1, config.head_size).split(layer.attention.head_counts, 1)
            keys, values = torch.cat([cache[0], rotated(key)], 2), torch.cat([cache[1], value], 2)
            mixed = F.scaled_dot_product_attention(rotated(query), keys, values, enable_gqa=True)
            cache[:] = keys[:, :, 1:], values[:, :, 1:]

            hidden = hidden + F.linear(mixed.flatten(1), layer.attention.o_proj.weight)
            up = F.linear(normed(layer.mlp_norm), layer.up_proj.weight)
            inner = F.silu(up.chunk(2, -1)[0]) * up.chunk(2, -1)[1] if config.gated_mlp else F.silu(up)
            hidden = hidden + F.linear(inner, layer.down_proj.weight)

        self.position += 1
        return F.linear(normed(model.norm), model.lm_head.weight).float().cpu()


def _decoder(model: dsmr.DsmrForCausalLM) -> tuple[Any, float]:
    """A step in the middle of a segment with the memory full, and the bytes that it must read."""
    memory = fill(model.eval().new_memory())
    memory.advance(memory.segment // 2)
    seen = [2 * each.keys.nbytes * (each.horizon + each.segment / 2) / each.ring for each in memory.layers]
    return model.step_over(memory), sum(seen) + sum(each.nbytes for each in model.layers.state_dict().values())


def _steps(step: Any) -> Any:
    return rate(lambda: [step([200]) for _ in range(8)], 8)


def dsmr_decoding(bench: Bench) -> None:
    for name in (bench.dtype_name, "int8") if bench.device.type == "cpu" else (bench.dtype_name,):
        model = random_model(bench.paper, bench.device, bench.dtype)
        peers = {} if name == "int8" else {"its paper's method": _steps(Concatenating(model))}
        step, size = _decoder(model.to_int8() if name == "int8" else model)

        speeds = in_turn({"ours": _steps(step), "limit": bench.bandwidth} | peers, 2 * bench.rounds)
        own, limit = speeds.pop("ours"), speeds.pop("limit")
        report(f"dsmr {bench.paper}, decoding with the memory full, {name}", own, speeds, size * own / limit)


def dsmr_options(bench: Bench) -> None:
    variants = {
        "as it is": ({}, bench.dtype),
        "all in fp32": ({}, torch.float32),
        "long layers in fp32": ({"long_layers_in_fp32": True}, bench.dtype),
        "cached share 0.85": ({"cached_share": 0.85}, bench.dtype),
        "an ensemble's budget": ({"ensemble": True}, bench.dtype),
        "int8": ({"int8": True}, bench.dtype),
    }
    steps = {
        name: _decoder(random_model(bench.paper, bench.device, kind, **changes))[0]
        for name, (changes, kind) in variants.items()
    }
    speeds = in_turn({name: _steps(step) for name, step in steps.items()}, 2 * bench.rounds)
    for name, step in steps.items():
        report(f"dsmr, {name}, {step.memory.nbytes / 1e6:.0f} MB", speeds[name], {"as it is": speeds["as it is"]})


def _training(bench: Bench, schedule: str = "two-scale") -> tuple[Any, Tensor, dsmr.DsmrConfig]:
    """A step with the memory full. The CPU takes one row, and a GPU the paper's eight."""
    model, rows = random_model(bench.paper, bench.device, schedule=schedule), 1 if bench.device.type == "cpu" else 8
    ids = torch.randint(16, 400, (rows, model.config.segment_size), device=bench.device)
    memory = fill(PerformanceMemory(model.config, rows, bench.dtype, bench.device))
    return bench.training_step(model, lambda: model(ids, labels=ids, cache=memory).loss), ids, model.config


def _x_transformers(bench: Bench, config: dsmr.DsmrConfig, ids: Tensor) -> Any:
    """It has one horizon for all layers, so they share the same budget evenly."""
    from x_transformers import Decoder, TransformerWrapper

    width, depth = config.hidden_size, config.num_hidden_layers
    horizon = sum(config.horizons) // depth
    heads = {"heads": config.num_attention_heads, "attn_kv_heads": config.num_key_value_heads, "attn_flash": True}
    mlp = {
        "ff_mult": config.intermediate_size / width,
        "ff_glu": config.gated_mlp,
        "ff_swish": True,
        "ff_no_bias": True,
    }
    with bench.device:
        layers = Decoder(dim=width, depth=depth, rotary_pos_emb=True, use_rmsnorm=True, **heads, **mlp)
        sizes = {"num_tokens": config.vocab_size, "max_seq_len": ids.shape[1], "max_mem_len": horizon}
        model = TransformerWrapper(attn_layers=layers, **sizes)
        memories = list(torch.randn(depth, len(ids), horizon, width))

    def loss(call: Any) -> Tensor:
        logits, memories[:] = call(ids, mems=memories, return_mems=True)
        return F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), ids[:, 1:].flatten())

    calls = {"x-transformers": model} | ({"x-transformers, compiled": torch.compile(model)} if bench.compiled else {})
    return {name: bench.training_step(model, partial(loss, call)) for name, call in calls.items()}


def dsmr_training(bench: Bench) -> None:
    step, ids, config = _training(bench)
    steps = {"ours": step} | _x_transformers(bench, config, ids)
    speeds = in_turn({name: rate(each, ids.numel()) for name, each in steps.items()}, max(1, bench.rounds - 1))

    # A product with the memory is taken twice forwards and twice backwards; any other, three times in all.
    width, own = config.hidden_size, speeds.pop("ours")
    attention = 2 * (config.num_attention_heads + config.num_key_value_heads) * config.head_size
    layer = width * (attention + (2 + config.gated_mlp) * config.intermediate_size + config.segment_size)
    cost = 6 * config.num_hidden_layers * layer + 8 * width * sum(config.horizons)
    report(f"dsmr {bench.paper}, training with the memory full", own, speeds, cost * own / bench.flops())


def _with_schedule(bench: Bench, schedule: str) -> None:
    step, ids, _ = _training(bench, schedule)
    speed = in_turn({schedule: rate(step, ids.numel())}, bench.rounds)[schedule]
    report(f"dsmr {bench.paper}, training, {schedule}, peak {peak_bytes(bench.device) / 1e9:.1f} GB", speed, {})


def dsmr_schedules(bench: Bench) -> None:
    for schedule in ("two-scale", "full"):
        # A process of its own, so that the peak is its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(_with_schedule, bench, schedule).result()


def long_continuation(bench: Bench) -> None:
    pianist = dsmr.load(device=bench.device)
    opening = pianist.generate(600, seed=0)
    taken = [seconds(lambda seed=seed: pianist.continue_(opening, 300, seed=seed)) for seed in range(5)]
    print(f"\nFive minutes after a ten-minute opening: {statistics.median(taken):.1f} s, at most {max(taken):.1f} s")

    improviser, marks = Improviser([BOS], 101 * 60, PianoSampler(0)), []

    def marking() -> Writer:
        writer, logits = improviser.write(), None
        with suppress(StopIteration):
            while True:
                logits = yield writer.send(logits)
                mark()

    def mark() -> None:
        if improviser.keyboard.step >= len(marks) * 600 * STEPS_PER_SECOND:
            marks.append((time.perf_counter(), len(improviser.tokens), psutil.Process().memory_info().rss))

    decode(pianist.model.step_over(pianist.model.new_memory()), [marking()])
    print("\n| minutes | ms per token | resident, MB |\n|---|---|---|")
    for index in range(1, len(marks)):
        taken, tokens = (marks[index][part] - marks[index - 1][part] for part in (0, 1))
        print(f"| {10 * index - 10}–{10 * index} | {1000 * taken / tokens:.3f} | {marks[index][2] / 1e6:.0f} |")
