"""`compare`: the paper's baseline and ablations, each with its accuracy, heat maps and gradient cosines."""

import shutil
from itertools import combinations
from pathlib import Path
from typing import Any

from audio_moe_adapter.judging.analysis import Analysis
from audio_moe_adapter.judging.saving import save_results
from audio_moe_adapter.listener import load
from audio_moe_adapter.model.configuration import AudioMoeConfig
from audio_moe_adapter.model.presets import preset_fields
from audio_moe_adapter.training import SETTINGS, train
from moe_core import comparing
from moe_core.comparing import Comparison, Scores, Study, Subject
from moe_core.files import PathLike
from moe_core.training.settings import SETTINGS_FILE, Settings, read_settings

_MOST_SCORED = 500
_ROUNDS, _CLIPS_IN_A_GRADIENT = 4, 4

_SMALL: Settings = {"preset": "starter", "steps": 160, "augmented_takes": 0, "warmup_steps": 10}


def _adapters(shared: Settings) -> dict[str, Settings]:
    fields = preset_fields(shared.get("preset", "starter")) | shared
    width = fields.get("expert_size") or fields.get("hidden_size", AudioMoeConfig.hidden_size) // 2
    return {
        "moe": {},
        "dense": {"dense": True},
        "no-balance": {"balance_weight": 0.0},
        "4-of-16": {"num_experts": 16, "experts_per_token": 4},
        "1-of-8": {"num_experts": 8, "experts_per_token": 1},
        "2-of-4": {"num_experts": 4, "experts_per_token": 2},
        "half-width": {"expert_size": width // 2},
        "double-width": {"expert_size": 2 * width},
    }


def _from_analysis(analysis: Analysis) -> Scores:
    """Data of one domain is analysed by class, and the pairs of many classes would swamp the table."""
    pairs = combinations(enumerate(analysis.domains), 2) if len(analysis.domains) <= 4 else ()
    scores: Scores = {f"cosine {one}/{other}": analysis.cosine.mean[i][j] for (i, one), (j, other) in pairs}
    if analysis.activation:
        shares = [share for row in analysis.activation.mean for share in row]
        scores |= {"least_activation": min(shares), "most_activation": max(shares)}
    return scores


def _measure(run: Path, device: str, shared: Settings) -> Scores:
    settings, listener = read_settings(run / SETTINGS_FILE), load(run, device)
    rows = {"where": settings["where"], "cache": settings["cache"]}

    evaluation = listener.evaluate(settings["data"], split="held-out", limit=_MOST_SCORED, **rows)
    analysis = listener.analyze(settings["data"], rounds=_ROUNDS, batch_size=_CLIPS_IN_A_GRADIENT, **rows)
    for name in ("evaluation", "analysis"):
        shutil.rmtree(run / name, ignore_errors=True)
    save_results(evaluation, run / "evaluation")
    save_results(analysis, run / "analysis")

    domains = evaluation.systems["model"].domains
    scores: Scores = {"accuracy": evaluation.accuracy, "word_error_rate": evaluation.word_error_rate}
    scores |= {f"accuracy {name}": score.accuracy for name, score in domains.items() if len(domains) > 1}
    return scores | _from_analysis(analysis)


SUBJECT = Subject(__name__, {"adapters": Study(_adapters, _SMALL)}, SETTINGS, train, _measure)


def compare(data: PathLike, output: PathLike, **options: Any) -> Comparison:
    """Train sparse and dense adapters under one budget. The options are those of `moe_core.comparing.compare`."""
    return comparing.compare(SUBJECT, data, output, **options)
