"""Controls: what a prompt or a flag states outright, and decoding enforces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key
from midilm.music.piece import DRUMS, Meter
from midilm.text.implied_chords import chords_in
from midilm.text.progressions import Progression, progression_named
from midilm.text.stated_instruments import Ensemble, ensemble_in, ensemble_named
from midilm.text.stated_key import key_in, key_named, mode_in
from midilm.text.stated_length import length_in
from midilm.text.stated_loudness import loudness_in
from midilm.text.stated_meter import meter_in, meter_named
from midilm.text.stated_tempo import tempo_in
from midilm.text.styles import style_in, without_styles
from midilm.text.textures import ByInstrument, Texture, asks_to_hold, read_texture
from moe_core import InputError
from moe_core.midi.messages import MELODIC_CHANNELS

MAX_PROMPT_CHARACTERS = 2000
MIN_BPM, MAX_BPM = 20, 400
MAX_WRITTEN_BARS = 2000
MAX_WRITTEN_SECONDS = 3600


@dataclass(frozen=True)
class Controls:
    """What a prompt or a flag states. Whatever is None or empty is the model's to choose."""

    key: Key | None = None
    mode: str | None = None
    tempo: tuple[float, float] | None = None  # the lowest and highest BPM, equal when it is exact
    meter: Meter | None = None
    ensemble: Ensemble = field(default_factory=Ensemble)
    bars: int | None = None
    seconds: float | None = None
    chords: Progression | None = None
    texture: Texture = field(default_factory=Texture)
    held: bool = False  # by pads, string sections and choirs
    loudness: str | None = None

    def __post_init__(self) -> None:
        for bpm in self.tempo or ():
            if not MIN_BPM <= bpm <= MAX_BPM:
                raise InputError(f"A tempo of {bpm:g} BPM is out of range. Give one from {MIN_BPM} to {MAX_BPM}.")
        if self.bars is not None and not 1 <= self.bars <= MAX_WRITTEN_BARS:
            raise InputError(f"A length of {self.bars} bars is out of range. Give one from 1 to {MAX_WRITTEN_BARS}.")
        if self.seconds is not None and not 1 <= self.seconds <= MAX_WRITTEN_SECONDS:
            raise InputError(f"A length of {self.seconds:g} seconds is out of range. Give 1 to {MAX_WRITTEN_SECONDS}.")
        if (
            self.seconds
            and self.meter
            and self.seconds / self.meter.seconds_at(max(self.tempo or [120])) > MAX_WRITTEN_BARS
        ):
            raise InputError(f"{self.seconds:g} seconds of {self.meter} is over {MAX_WRITTEN_BARS} bars. Ask for less.")
        if sum(program != DRUMS for program in self.ensemble.programs) > len(MELODIC_CHANNELS):
            raise InputError(f"MIDI has channels for {len(MELODIC_CHANNELS)} instruments and drums. Ask for fewer.")

    def as_dict(self) -> dict[str, Any]:
        """The controls that are set, as plain values."""
        exact = self.tempo is not None and self.tempo[0] == self.tempo[1]
        values = {
            "key": self.key and str(self.key),
            "mode": self.mode,
            "tempo": self.tempo[0] if self.tempo and exact else None,
            "tempo_range": list(self.tempo) if self.tempo and not exact else None,
            "meter": self.meter and str(self.meter),
            "instruments": [INSTRUMENTS[program].name for program in self.ensemble.programs],
            "without": list(self.ensemble.without_names),
            "bars": self.bars,
            "seconds": self.seconds,
            "chords": self.chords and str(self.chords),
            "held": self.held and "pads, strings and choirs",
            "loudness": self.loudness,
            **self.texture.as_dict(),
        }
        return {name: value for name, value in values.items() if value}

    def __str__(self) -> str:
        def shown(name: str, value: Any) -> str:
            if name == "tempo_range":
                return f"tempo {value[0]:g} to {value[1]:g}"
            if isinstance(value, list):
                others = " and others" if name == "instruments" and self.ensemble.open else ""
                return f"{name} {', '.join(value)}{others}"
            return f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"

        return "; ".join(shown(name, value) for name, value in self.as_dict().items()) or "no controls"


def _check_types(**values: Any) -> None:
    for name, value in values.items():
        numeric = name in ("tempo", "bars", "seconds")
        if not isinstance(value, Real if numeric else str) and (value is not None or name == "prompt"):
            raise InputError(f"{name} takes {'a number' if numeric else 'text'}, not {value!r}.")


def _check_prompt(prompt: str) -> None:
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"The prompt has {len(prompt):,} characters, over the limit of {MAX_PROMPT_CHARACTERS:,}. Shorten it."
        )
    if any("\ud800" <= character <= "\udfff" for character in prompt):
        raise InputError("The prompt is not valid text. Set your terminal to UTF-8.")


def read_edit_controls(
    prompt: str = "",
    key: str | None = None,
    chords: str | None = None,
    grid: ByInstrument | None = None,
    density: ByInstrument | None = None,
    ranges: ByInstrument | None = None,
) -> Controls:
    """The controls of an edit. Its tempo, metre and instruments are the file's, whatever the prompt says."""
    _check_types(prompt=prompt, key=key, chords=chords)
    _check_prompt(prompt)
    return Controls(
        key=key_in(" ".join(prompt.split())) if key is None else key_named(key),
        chords=None if chords is None else progression_named(chords),
        texture=read_texture(grid, density, ranges),
    )


def read_controls(
    prompt: str,
    *,
    key: str | None = None,
    tempo: float | None = None,
    meter: str | None = None,
    instruments: str | Sequence[str] | None = None,
    bars: int | None = None,
    seconds: float | None = None,
    chords: str | None = None,
    grid: ByInstrument | None = None,
    density: ByInstrument | None = None,
    ranges: ByInstrument | None = None,
    free: bool = False,
) -> Controls:
    """The controls that a prompt states. The other arguments win over it. When `free`, only a given length counts."""
    _check_types(prompt=prompt, key=key, meter=meter, tempo=tempo, bars=bars, seconds=seconds, chords=chords)
    is_list = isinstance(instruments, Iterable) and all(isinstance(name, str) for name in instruments)
    if instruments is not None and not is_list:
        raise InputError(f"instruments takes names, such as ['piano', 'cello'], not {instruments!r}.")

    if not prompt.strip():
        raise InputError('The prompt is empty. Describe the music, as in "a slow waltz for piano".')
    _check_prompt(prompt)
    if bars is not None and seconds is not None:
        raise InputError("Give the length in bars or in seconds, not both.")
    if bars is not None and not float(bars).is_integer():
        raise InputError(f"A length of {bars} bars is not a whole number. Round it.")

    if free:
        if any(value is not None for value in (key, tempo, meter, instruments, chords, grid, density, ranges)):
            raise InputError(
                "--free enforces nothing, so it takes no control but a length. Put the others in the prompt."
            )
        return Controls(bars=bars, seconds=seconds)

    text = " ".join(prompt.split())
    if bars is None and seconds is None:
        bars, seconds = length_in(text)

    # An instrument that is given a range or the like is thereby asked for.
    texture = read_texture(grid, density, ranges)
    ensemble = ensemble_in(text) if instruments is None else ensemble_named(instruments)
    missing = texture.missing_from(ensemble.programs)
    if missing and instruments is None and ensemble_in(without_styles(text)).open:
        ensemble = replace(ensemble, programs=(*ensemble.programs, *ensemble_named(missing).programs))
    texture.require(ensemble.programs)

    found_key = key_in(text) if key is None else key_named(key)
    chords = chords_in(text, found_key, mode_in(text)) if chords is None else chords
    progression = None if chords is None else progression_named(chords)
    mode = mode_in(text) or (progression.mode if progression else None)
    found_key = found_key or (progression.likeliest_key(mode) if progression else None)
    return Controls(
        key=found_key,
        mode=None if found_key else mode,
        chords=progression,
        texture=texture,
        held=asks_to_hold(text),
        loudness=loudness_in(text, len(ensemble.programs)),
        tempo=tempo_in(text, style_in(text).tempo) if tempo is None else (float(tempo), float(tempo)),
        meter=meter_in(text) if meter is None else meter_named(meter),
        ensemble=ensemble,
        bars=None if bars is None else int(bars),
        seconds=seconds,
    )
