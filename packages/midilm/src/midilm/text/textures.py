"""How parts move: their rhythmic grid, their density and their ranges."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_WHOLE
from midilm.text.instrument_words import FAMILIES
from midilm.text.notation import PITCH_CLASSES
from midilm.text.stated_instruments import ensemble_named
from moe_core import InputError

Value = TypeVar("Value")

# One value, or text such as "bass=sparse,piano=dense", or a mapping like that.
ByInstrument = str | float | Mapping[str, Any]

# The fewest and the most onsets that a part has in the time of a whole note.
DENSITIES = {"sparse": (1, 3), "medium": (4, 6), "dense": (8, 16)}

_GRID_WORDS = {"whole": "1", "half": "2", "quarter": "4", "eighth": "8", "sixteenth": "16"}
_HELD = re.compile(
    r"(\b(?:no|not|nothing|never|without|avoid) (?:\w+ )?)?"
    r"\b(?:sustained|(?:held|long|whole)[ -](?:notes?|chords?|tones?|pads?|strings))\b"
)
_NOTE = r"\d{1,3}|[a-g][#b]?-?\d"


@dataclass(frozen=True)
class Texture:
    """Each field gives a value by instrument. The name "" stands for all that are not named."""

    grid: dict[str, int] = field(default_factory=dict)  # in steps
    density: dict[str, tuple[int, int]] = field(default_factory=dict)
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The instruments that are named."""
        return list(dict.fromkeys(name for each in vars(self).values() for name in each if name))

    def of(self, program: int) -> dict[str, Any]:
        """The values that hold for one program. Its own name wins over its family's. Drums take no general range."""
        found = {}
        for kind, values in vars(self).items():
            own = [name for name in values if name and program in ensemble_named(name).programs]
            family = [name for name in values if program in FAMILIES.get(name, ())]
            general = [""] * ("" in values and (kind != "ranges" or program != DRUMS))
            if names := [*own, *family, *general]:
                found[kind] = values[names[0]]
        return found

    def under(self, other: "Texture") -> "Texture":
        """These values, where `other` has none."""
        return Texture(self.grid | other.grid, self.density | other.density, self.ranges | other.ranges)

    def missing_from(self, programs: tuple[int, ...]) -> list[str]:
        """The named instruments of which none is among these."""
        return [
            name for name in self.names if not {*ensemble_named(name).programs, *FAMILIES.get(name, ())} & {*programs}
        ]

    def require(self, programs: tuple[int, ...]) -> None:
        if missing := self.missing_from(programs):
            present = ", ".join(INSTRUMENTS[program].name for program in dict.fromkeys(programs))
            raise InputError(
                f"A grid, density or range is given for {missing[0]}, but the parts to write are: {present}."
            )

    def as_dict(self) -> dict[str, str]:
        """As the flags would take them."""
        shown: dict[str, Callable[[Any], str]] = {
            "grid": lambda steps: f"1/{STEPS_PER_WHOLE // steps}" if steps % 3 == 0 else f"1/{64 // steps}t",
            "density": lambda span: next((word for word, each in DENSITIES.items() if each == span), str(span[0])),
            "ranges": lambda span: "-".join(map(note_name, span)),
        }
        return {
            kind: ", ".join(f"{name}={shown[kind](value)}".lstrip("=") for name, value in values.items())
            for kind, values in vars(self).items()
            if values
        }


def note_name(pitch: int) -> str:
    """Middle C is C4."""
    return f"{'C C# D Eb E F F# G Ab A Bb B'.split()[pitch % 12]}{pitch // 12 - 1}"


def _grid(text: str) -> int:
    plain = re.sub("|".join(_GRID_WORDS), lambda word: _GRID_WORDS[word[0]], text)
    if match := re.fullmatch(r"(?:1/)?(\d{1,2})(?:th|nd)?s?(?:[ -]?notes?)?([ -]?t(?:riplets?)?)?", plain):
        per_whole = int(match[1]) * (1.5 if match[2] else 1)
        if per_whole >= 1 and STEPS_PER_WHOLE % per_whole == 0:
            return int(STEPS_PER_WHOLE / per_whole)
    raise InputError(f"'{text}' is not a grid. Write it like 1/8, 1/16, or 1/8t for triplets.")


def _density(text: str) -> tuple[int, int]:
    if text in DENSITIES:
        return DENSITIES[text]
    if text.isdecimal() and 1 <= int(text) <= 32:
        return int(text), int(text)
    raise InputError(f"'{text}' is not a density. Give {', '.join(DENSITIES)}, or 1 to 32 onsets for a bar of 4/4.")


def _pitch(text: str) -> int:
    if text.isdecimal():
        return int(text)
    return PITCH_CLASSES[text[0]] + text[1:].count("#") - text[1:].count("b") + 12 * (int(text[1:].lstrip("#b")) + 1)


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(rf"({_NOTE}) ?(?:-|–|:|\.\.|to) ?({_NOTE})", text.replace("♯", "#").replace("♭", "b"))
    if not match or not 0 <= _pitch(match[1]) <= _pitch(match[2]) <= 127:
        raise InputError(f"'{text}' is not a range. Write it from low to high, like cello=C2-G3 or cello=36-55.")
    return _pitch(match[1]), _pitch(match[2])


def _by_instrument(given: ByInstrument | None, read: Callable[[str], Value]) -> dict[str, Value]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        given = dict(each.rpartition("=")[::2] for each in re.split(r"[,;]", str(given)) if each.strip())

    values = {}
    for name, value in given.items():
        text = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if name := name.strip().lower():
            ensemble_named(name)
        values[name] = read(text.strip().lower())
    return values


def asks_to_hold(text: str) -> bool:
    """Whether a prompt asks for sustained notes."""
    return any(not found[1] for found in _HELD.finditer(text.lower()))


def read_texture(
    grid: ByInstrument | None = None, density: ByInstrument | None = None, ranges: ByInstrument | None = None
) -> Texture:
    return Texture(_by_instrument(grid, _grid), _by_instrument(density, _density), _by_instrument(ranges, _range))
