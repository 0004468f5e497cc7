"""`compare`: the paper's schedules at one budget, the places of the long layers, and no memory at all."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from dsmr.data.pieces import Augmentation
from dsmr.data.preparing import ARRAYS, prepare
from dsmr.data.streams import Streams
from dsmr.evaluating import token_losses
from dsmr.model.budgeting import layer_bytes
from dsmr.model.configuration import DsmrConfig
from dsmr.model.presets import preset_fields
from dsmr.pianist import load
from dsmr.recall import theme_gains
from dsmr.training import SETTINGS, train
from moe_core import comparing
from moe_core.comparing import Comparison, Scores, Study, Subject
from moe_core.corpus.prepared import PreparedData
from moe_core.files import PathLike
from moe_core.schedules import SCHEDULES
from moe_core.training.settings import SETTINGS_FILE, Settings, read_settings

_PIECES, _BUDGETS_READ = 24, 3

# As in the paper, the budget is three long horizons.
_SMALL: Settings = {
    "preset": "starter",
    "hidden_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "intermediate_size": 192,
    "segment_size": 128,
    "budget": 3072,
    "long_horizon": 1024,
    "long_layers": 1,
    "placement": "row",
    "steps": 2500,
    "batch_size": 16,
    "micro_batch_size": 16,
    "learning_rate": 8e-3,
    "duets": 0.0,
    "shorten_horizons": 0.0,
    "data_workers": 0,
    "validation_examples": 8,
    "validate_every": 1250,
    "save_every": 500,
}


def _budget(settings: Settings) -> int:
    return int((preset_fields(settings.get("preset", "starter")) | settings)["budget"])


def _schedules(shared: Settings) -> dict[str, Settings]:
    """Three long layers get a quarter of the budget each, which leaves the others something."""
    layers = (preset_fields(shared.get("preset", "starter")) | shared).get("num_hidden_layers")
    three = {"schedule": "two-scale", "long_layers": 3, "long_horizon": _budget(shared) // 4}
    return {
        **{name: {"schedule": name} for name in SCHEDULES},
        **{f"three-{place}": three | {"placement": place} for place in ("row", "even", "random")},
        "no-memory": {"schedule": f"{layers or DsmrConfig.num_hidden_layers}x0"},
    }


def _measure(run: Path, device: str, shared: Settings) -> Scores:
    settings, model = read_settings(run / SETTINGS_FILE), load(run, device).model
    streams = Streams(PreparedData(Path(settings["data"]), ARRAYS), model.config, Augmentation(), 1, 0)
    pieces = [each.tokens for each in streams.validation(_PIECES, _BUDGETS_READ * _budget(shared))]

    # A fifth of the budget lies beyond the short horizons, and within the long ones of every variant.
    gains = theme_gains(partial(token_losses, model), pieces, _budget(shared) // 5)
    losses = [token_losses(model, each) for each in pieces]
    return {
        "perplexity": math.exp(np.concatenate(losses).mean()) if pieces else None,
        "theme_gain": fmean(gains) if gains else None,
        "memory_mb": sum(layer_bytes(model.config, model.dtype)) / 1e6,
    }


SUBJECT = Subject(__name__, {"schedules": Study(_schedules, _SMALL)}, SETTINGS, train, _measure, prepare)


def compare(data: PathLike, output: PathLike, **options: Any) -> Comparison:
    """Train a model on each schedule under one budget. The options are those of `moe_core.comparing.compare`."""
    return comparing.compare(SUBJECT, data, output, **options)
