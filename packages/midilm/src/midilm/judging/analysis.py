"""`analyze`: how each kind of token is routed, how evenly the experts are loaded, and where attention goes."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from midilm.composer import Composer, load
from midilm.data.augmentation import NO_AUGMENTATION, Augmentation
from midilm.data.examples import Example, Examples
from midilm.data.preparing import opened
from midilm.judging.diagrams import draw_attention, draw_fingerprints, draw_loads
from midilm.model.loading import Pair
from midilm.music.piece import Array
from midilm.tokens import vocabulary
from midilm.tokens.remi import remi_tokenizer
from moe_core import Attention, InputError
from moe_core.corpus.parallel import with_progress
from moe_core.decoding.sampling import choose_seed
from moe_core.errors import require_modules
from moe_core.figures import save_figure
from moe_core.files import PathLike, atomic_output, require_output, user_path
from moe_core.text_tables import table_text

_MUSIC_IN_A_MAP = 96
_MOST_KINDS, _TOKENS_OF_A_KIND = 9, 400


@dataclass(frozen=True)
class Analysis:
    """By layer: each expert's share of the routed tokens, and the share of the music's attention that the text gets.

    A token's *fingerprint* is its router probabilities in all layers. `separation` is, for each kind of token, the
    share whose fingerprint is nearer to their own kind's mean than to any other's. A dense model has neither.
    """

    pieces: int
    loads: list[list[float]]
    attention_to_text: list[float]
    separation: dict[str, float]
    explained_variance: list[float]

    def __str__(self) -> str:
        loads = [[f"{min(each):.1%} to {max(each):.1%}"] for each in self.loads] or [[] for _ in self.attention_to_text]
        layers = enumerate(zip(self.attention_to_text, loads, strict=True), 1)
        rows = [[str(layer), f"{share:.1%}", *load] for layer, (share, load) in layers]
        tables = [table_text(["layer", "attention to the text", *["experts' loads"] * bool(self.loads)], rows)]
        if kinds := [[kind, f"{share:.1%}"] for kind, share in self.separation.items()]:
            tables.append(table_text(["kind of token", "told apart by its routing"], kinds))
        return "\n\n".join(tables)


def _kinds(token_format: str) -> Array:
    if token_format == "bars":
        return np.array([kind.name for kind in vocabulary.KIND_OF])
    names = remi_tokenizer().vocab
    return np.array([name.partition("_")[0] for name in sorted(names, key=names.get)])


@torch.no_grad()
def _observe(pair: Pair, example: Example) -> tuple[Any, Tensor]:
    """One example's routings, and its attention averaged over the heads, [layers, time, time]."""
    (model, processor), maps = pair, []

    def watch(attention: Any, arguments: tuple[Any, ...]) -> None:
        maps.append(attention.weights(*arguments)[0].mean(0).cpu())

    hooks = [each.register_forward_pre_hook(watch) for each in model.modules() if isinstance(each, Attention)]
    try:
        batch = processor.pad([example.text], [example.music])
        return model(**{name: each.to(model.device) for name, each in batch.items()}).routings, torch.stack(maps)
    finally:
        for hook in hooks:
            hook.remove()


def _fingerprints(prints: Array, kinds: Array, seed: int) -> tuple[dict[str, Array], dict[str, float], list[float]]:
    """Equally many of each common kind: in the plane of their two principal components, and how well they separate."""
    random, common = np.random.default_rng(seed), [str(kind) for kind, _ in Counter(kinds).most_common(_MOST_KINDS)]
    groups = {kind: random.permutation(prints[kinds == kind])[:_TOKENS_OF_A_KIND] for kind in common}
    centres, every = np.array([each.mean(0) for each in groups.values()]), np.concatenate(list(groups.values()))
    _, singular, components = np.linalg.svd(every - every.mean(0), full_matrices=False)

    nearest = [np.linalg.norm(each[:, None] - centres, axis=2).argmin(1) for each in groups.values()]
    separation = {kind: float(np.mean(nearest[index] == index)) for index, kind in enumerate(groups)}
    points = {kind: (each - every.mean(0)) @ components[:2].T for kind, each in groups.items()}
    return points, separation, (singular[:2] ** 2 / (singular**2).sum()).tolist()


def analyze(
    data: PathLike,
    model: PathLike | Composer | None = None,
    *,
    output: PathLike | None = None,
    pieces: int = 32,
    seed: int = 0,
    device: str | None = None,
) -> Analysis:
    """Run a model on captioned windows of `data`. `output` is a new folder for the results and three figures."""
    require_modules("Drawing", "matplotlib")
    if not 1 <= pieces <= 10_000:
        raise InputError(f"The number of pieces is from 1 to 10,000, not {pieces}.")
    if output is not None:
        require_output(user_path(output), is_directory=True)
    network, processor = pair = (model if isinstance(model, Composer) else load(model, device)).pair

    with opened(data) as prepared:
        split = "validation" if sum(each.split == "validation" for each in prepared.records) >= pieces else "train"
        plain = Augmentation(**vars(NO_AUGMENTATION) | {"chords": 0.5})
        source = Examples(prepared, split, processor, network.config.max_music_tokens, plain, choose_seed(seed))
        examples = [source.draw(index) for index in range(pieces)]

    names, kinds, prints, choices, to_text = _kinds(processor.token_format), [], [], [], []
    for example in with_progress(examples, "Analysing", pieces):
        routings, maps = _observe(pair, example)
        text, music = len(example.text), len(example.music)
        to_text.append(maps[:, text:, :text].sum(2).mean(1))
        if example is examples[0]:
            shown = maps[:, : text + _MUSIC_IN_A_MAP, : text + _MUSIC_IN_A_MAP].numpy()
        if routings:
            kinds.append(names[example.music])
            prints.append(torch.cat([each.probabilities[0, -music:] for each in routings], 1).cpu())
            choices.append(torch.stack([each.experts[0, -music:].flatten() for each in routings]).cpu())

    loads: list[list[float]] = []
    separation: dict[str, float] = {}
    explained: list[float] = []
    figures = {"attention": draw_attention(shown, len(examples[0].text), examples[0].caption)}
    if prints:
        count = network.config.num_experts
        loads = [(each.bincount(minlength=count) / len(each)).tolist() for each in torch.cat(choices, 1)]
        points, separation, explained = _fingerprints(torch.cat(prints).numpy(), np.concatenate(kinds), seed)
        figures |= {"fingerprints": draw_fingerprints(points, explained), "loads": draw_loads(loads)}

    analysis = Analysis(pieces, loads, torch.stack(to_text).mean(0).tolist(), separation, explained)
    if output is not None:
        with atomic_output(user_path(output)) as folder:
            folder.mkdir()
            (folder / "results.json").write_text(json.dumps(asdict(analysis), indent=1), "utf-8")
            for name, figure in figures.items():
                save_figure(figure, folder / f"{name}.png")
    return analysis
