"""The controls of each section of a form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from midilm.music.piece import DRUMS
from midilm.text.controls import MAX_WRITTEN_BARS, MAX_WRITTEN_SECONDS, Controls, read_controls
from midilm.text.forms import Form
from midilm.text.implied_chords import chords_in
from midilm.text.stated_instruments import Ensemble
from midilm.text.stated_key import key_in, key_named, mode_in
from midilm.text.styles import without_styles
from moe_core import InputError
from moe_core.midi.messages import MELODIC_CHANNELS

SECTION_BARS = 8


@dataclass(frozen=True)
class Section:
    """`caption` is what the model reads. What `controls` leave open follows the first section."""

    caption: str
    controls: Controls


def plan_sections(form: Form, prompt: str, flags: dict[str, Any]) -> tuple[Controls, dict[str, Section]]:
    """The piece's controls, and its sections.

    A section's own settings win over its own prompt, that over the flags, and those over the piece's prompt.
    """
    shared = {name: value for name, value in form.common.items() if name not in ("prompt", "bars")}
    flags = shared | {name: value for name, value in flags.items() if value is not None}
    prompt = ", ".join(filter(None, [prompt.strip(), form.common.get("prompt")]))
    whole, sections = read_controls(prompt or "music", **flags), {}
    if whole.chords and whole.bars == len(whole.chords.bars) and flags.keys().isdisjoint(["bars", "chords"]):
        # In "a twelve-bar blues", that is the length of each section.
        whole = replace(whole, bars=None)
    usual_bars = read_controls("music", bars=form.common.get("bars")).bars

    for name, fields in form.sections.items():
        said = " ".join(fields.get("prompt", "").split())
        settings = {key: each for key, each in fields.items() if key != "prompt"}
        if implied := chords_in(said, key_in(said) or whole.key, mode_in(said) or whole.mode):
            settings.setdefault("chords", implied)
        try:
            own = read_controls((without_styles(said) if whole.ensemble.programs else said) or "music", **settings)
        except InputError as error:
            raise InputError(f"The section '{name}': {error}") from None

        # A key that only follows from a section's chords does not override the piece's.
        stated_key = key_named(settings["key"]) if "key" in settings else key_in(said)
        ensemble = own.ensemble
        if ensemble.open and not whole.ensemble.open:
            programs = list(
                dict.fromkeys([*whole.ensemble.programs, *ensemble.programs])
                if ensemble.programs
                else whole.ensemble.programs
            )
            programs = [each for each in programs if each not in ensemble.without]
            ensemble = Ensemble(tuple(programs), open=False, leads=ensemble.leads or whole.ensemble.leads)
        elif ensemble == Ensemble():
            ensemble = whole.ensemble

        has_length = own.bars or own.seconds
        controls = Controls(
            key=stated_key or (None if mode_in(said) else whole.key) or own.key,
            mode=own.mode or whole.mode,
            tempo=own.tempo if "tempo" in settings or (own.tempo and own.tempo[0] == own.tempo[1]) else whole.tempo,
            meter=own.meter or whole.meter,
            ensemble=ensemble,
            bars=own.bars if has_length else usual_bars,
            seconds=own.seconds,
            chords=own.chords or whole.chords,
            texture=whole.texture.under(own.texture),
            held=whole.held or own.held,
        )
        sections[name] = Section(", ".join(filter(None, [said, prompt])), controls)
    return whole, _with_lengths(sections, form, whole, "bars" in flags or "seconds" in flags)


def _with_lengths(sections: dict[str, Section], form: Form, whole: Controls, is_flag: bool) -> dict[str, Section]:
    """Sections without a length share what is left of the piece's."""
    given = [sections[name].controls for name in form.order]
    open_count = sum(not (each.bars or each.seconds) for each in given)
    length: dict[str, Any] = {"bars": SECTION_BARS}

    if whole.bars and (open_count or is_flag):
        left = whole.bars - sum(each.bars or 0 for each in given)
        if left % open_count or left <= 0 if open_count else left:
            raise InputError(
                f"{whole.bars} bars do not divide among the form's {len(given)} sections. Change the length."
            )
        length = {"bars": left // max(1, open_count)}
    elif whole.seconds and (open_count or is_flag):
        if open_count < len(given):
            raise InputError("The form's sections have their own lengths. Leave out the piece's length in seconds.")
        length = {"seconds": max(1, whole.seconds / len(given))}

    for name, section in sections.items():
        if not (section.controls.bars or section.controls.seconds):
            cycle = (
                len(section.controls.chords.bars)
                if section.controls.chords and not (whole.bars or whole.seconds)
                else 0
            )
            own = {"bars": cycle * max(1, SECTION_BARS // cycle)} if cycle else length
            sections[name] = replace(section, controls=replace(section.controls, **own))

    lengths = [(sections[name].controls.bars or 0, sections[name].controls.seconds or 0) for name in form.order]
    if (np.sum(lengths, axis=0) > (MAX_WRITTEN_BARS, MAX_WRITTEN_SECONDS + 1)).any():
        raise InputError(f"The form is over the limit of {MAX_WRITTEN_BARS:,} bars or an hour. Shorten its sections.")
    if len({each for section in sections.values() for each in section.controls.ensemble.programs} - {DRUMS}) > len(
        MELODIC_CHANNELS
    ):
        raise InputError(f"MIDI has channels for {len(MELODIC_CHANNELS)} instruments and drums. Ask for fewer.")
    return sections
