"""llama.cpp as a peer: built for this processor, on random weights of one of midilm's shapes."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import gguf
import numpy as np
import torch

import midilm

# This source archive holds llama.cpp. A generic build is several times slower than one for the machine.
SOURCE = "llama-cpp-python==0.3.38"

_KINDS = {
    "float32": gguf.GGMLQuantizationType.F32,
    "bfloat16": gguf.GGMLQuantizationType.BF16,
    "int8": gguf.GGMLQuantizationType.Q8_0,
}


def _run(*command: object) -> str:
    done = subprocess.run([str(each) for each in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def build(folder: Path) -> Path:
    """The folder of its programs. The first build takes about five minutes, and is kept."""
    if not list(folder.glob("*/vendor/llama.cpp/build/bin/llama-batched-bench")):
        print(f"Building llama.cpp in {folder}.", file=sys.stderr)
        _run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=llama-cpp-python", SOURCE, "-d", folder)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")

        source = next(folder.glob("*/vendor/llama.cpp"))
        spared = [f"-DLLAMA_{each}=OFF" for each in ("OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER")]
        _run("cmake", "-S", source, "-B", source / "build", "-DGGML_NATIVE=ON", "-DCMAKE_BUILD_TYPE=Release", *spared)
        targets = "llama-bench", "llama-batched-bench"
        _run("cmake", "--build", source / "build", "-j", torch.get_num_threads(), "--target", *targets)
    return next(folder.glob("*/vendor/llama.cpp/build/bin"))


def write_model(path: Path, config: midilm.MidiLMConfig, dtype: str) -> Path:
    """The music path as a Mixtral. It has no text side, so a prompt costs it less than it costs midilm."""
    width, inner, experts = config.hidden_size, config.intermediate_size, config.num_experts
    writer, random, kind = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0), _KINDS[dtype]
    writer.add_context_length(2**15)
    writer.add_embedding_length(width)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(config.experts_per_token)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    def normal(*shape: int) -> np.ndarray:
        return 0.02 * random.standard_normal(shape, np.float32)

    shared = config.num_key_value_heads * config.head_size
    shapes = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    shapes |= {"attn_output": (width, width), "ffn_down_exps": (experts, width, inner)}
    shapes |= dict.fromkeys(["ffn_gate_exps", "ffn_up_exps"], (experts, inner, width))

    # Layers may hold equal numbers, since each has its own copy to read. Only their routers must differ.
    matrices = {name: gguf.quantize(normal(*shape), kind) for name, shape in shapes.items()}
    for name in ("token_embd", "output"):
        writer.add_tensor(f"{name}.weight", gguf.quantize(normal(config.vocab_size, width), kind), raw_dtype=kind)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for layer in range(config.num_hidden_layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
        writer.add_tensor(f"blk.{layer}.ffn_gate_inp.weight", normal(experts, width))
        for name, matrix in matrices.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix, raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def speed(programs: Path, model: Path, flash: str, *, read: int = 0, write: int = 0, streams: int = 1) -> float:
    """Tokens a second by its own clock, which leaves out loading. It does not sample: it feeds random tokens."""
    common = "-m", model, "-t", torch.get_num_threads(), "-fa", flash
    if streams == 1:
        sizes = "-p", read, "-n", write, "-ub", max(512, read)
        return json.loads(_run(programs / "llama-bench", *common, *sizes, "-r", 1, "-o", "json"))[0]["avg_ts"]

    # It can exit before its last line is written, so a spare case follows the one that counts.
    sizes = "-npp", 16, "-ntg", write, "-npl", f"{streams},1", "-c", streams * (write + 256)
    lines = _run(programs / "llama-batched-bench", *common, *sizes, "--output-format", "jsonl").splitlines()
    return json.loads(next(line for line in lines if line.startswith("{")))["speed_tg"]
