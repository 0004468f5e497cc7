"""Which runs a comparison consists of. The plan is stored in its folder, and may only grow."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from moe_core.comparing.studies import Subject
from moe_core.errors import InputError, require_format
from moe_core.files import atomic_output
from moe_core.training.settings import (
    Settings,
    check_settings,
    is_relocated,
    migrate_settings,
    reject_replaced_settings,
)

FORMAT_VERSION = 1
PLAN_FILE = "comparison.json"

# A variant's name becomes a folder's.
_NAME = re.compile(r"[a-z0-9][a-z0-9_+-]{0,39}")

_BUDGET = ("preset", "model", "steps", "batch_size", "max_music_tokens", "segment_size")
_RUNNERS_OWN = ("seed", "time_limit_minutes", "data")

Variants = str | Sequence[str] | Mapping[str, Settings | None]


@dataclass(frozen=True)
class Run:
    variant: str
    seed: int

    def folder(self, comparison: Path) -> Path:
        return comparison / "runs" / self.variant / f"seed-{self.seed}"

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.seed}"


@dataclass(frozen=True)
class Plan:
    """`settings` are those of all runs, and `options` those of their measuring."""

    study: str
    data: str
    settings: Settings
    options: dict[str, Any]
    variants: dict[str, Settings] = field(default_factory=dict)
    seeds: dict[str, int] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @classmethod
    def start(cls, subject: Subject, study: str | None, data: str, settings: Settings, options: dict[str, Any]) -> Self:
        study = (study or next(iter(subject.studies))).lower()
        if study not in subject.studies:
            raise InputError(f"There is no study '{study}'. Choose from: {', '.join(subject.studies)}.")
        _check(settings, subject)

        small = subject.studies[study].small
        if other := {"preset", "model"} & settings.keys() - small.keys():
            starts = "adapts a trained model" if "model" in small else "trains new models"
            raise InputError(f"The study '{study}' {starts}, so it takes no {other.pop()}. Choose another study.")
        return cls(study, data, settings if "preset" in settings else small | settings, options)

    @classmethod
    def resume(
        cls, subject: Subject, folder: Path, study: str | None, data: str, settings: Settings, options: dict[str, Any]
    ) -> Self:
        replacements = subject.replaced_settings
        reject_replaced_settings(settings, replacements)
        if not (folder / PLAN_FILE).is_file():
            raise InputError(f"{folder} holds no comparison to resume. Check the name, or start one without --resume.")
        fields = json.loads((folder / PLAN_FILE).read_text("utf-8"))
        require_format(f"The comparison in {folder}", fields["format_version"], FORMAT_VERSION)

        fields["settings"] = migrate_settings(fields["settings"], replacements)
        for name, variant in fields["variants"].items():
            fields["variants"][name] = migrate_settings(variant, replacements)

        if is_relocated(fields["data"], data) and not Path(fields["data"]).exists():
            fields["data"] = data

        plan = cls(**fields)
        stored = {"study": plan.study, "data": plan.data} | plan.settings | plan.options
        for key, value in ({"study": (study or plan.study).lower(), "data": data} | settings | options).items():
            if stored.get(key) != value:
                raise InputError(
                    f"{folder} was started with {key} = {stored.get(key)!r}, and cannot resume with {value!r}. "
                    "Runs would no longer compare. Start a new comparison in another folder."
                )
        return plan

    def including(self, subject: Subject, variants: Variants | None, seeds: int | None, folder: Path) -> Self:
        """With these variants and at least so many seeds of each. By default they are the plan's, or the study's."""
        if seeds is not None and not 1 <= seeds <= 1000:
            raise InputError(f"The number of seeds is from 1 to 1,000, not {seeds}.")
        known = subject.studies[self.study].variants(self.settings) | self.variants
        wanted = variants.replace(",", " ").split() if isinstance(variants, str) else variants or self.variants or known
        asked = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted)

        chosen, counts = dict(self.variants), dict(self.seeds)
        for name, settings in ((name.lower(), settings) for name, settings in asked.items()):
            if settings is None and name not in known:
                raise InputError(f"The study '{self.study}' has no variant '{name}'. Choose from: {', '.join(known)}.")
            settings = known[name] if settings is None else settings
            _check_variant(name, settings, subject)

            if chosen.get(name, settings) != settings and any(Run(name, 0).folder(folder).parent.glob("*/*.toml")):
                raise InputError(f"The variant '{name}' was started with other settings. Give it another name.")
            chosen[name], counts[name] = settings, max(counts.get(name, 0), seeds or counts.get(name, 3))
        return replace(self, variants=chosen, seeds=counts)

    @property
    def runs(self) -> list[Run]:
        """Seed by seed, so that an unfinished comparison already has something of every variant."""
        rounds = range(max(self.seeds.values()))
        return [Run(name, seed) for seed in rounds for name, count in self.seeds.items() if seed < count]

    def save(self, folder: Path) -> None:
        with atomic_output(folder / PLAN_FILE, force=True) as partial:
            partial.write_text(json.dumps(asdict(self), indent=1), "utf-8")


def _check(settings: Settings, subject: Subject) -> None:
    if own := [key for key in _RUNNERS_OWN if key in settings]:
        raise InputError(f"A comparison takes no {own[0]} setting. Its budget is --steps, and its seeds are --seeds.")
    reject_replaced_settings(settings, subject.replaced_settings)
    check_settings(settings, {"preset": str, "model": str, **subject.settings})


def _check_variant(name: str, settings: Settings, subject: Subject) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"A variant's name has up to 40 letters, digits and dashes, unlike '{name}'.")
    if unequal := [key for key in _BUDGET if key in settings]:
        raise InputError(f"The variant '{name}' changes {unequal[0]}, but all get one budget. Set that for all.")
    _check(settings, subject)
