"""What a file's parts are called, and which instruments they are for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from midilm.music.instruments import INSTRUMENTS, PROGRAM_NAMED
from midilm.music.piece import DRUMS
from midilm.text.stated_instruments import ensemble_named, program_of_track
from moe_core import InputError
from moe_core.midi.parts import Arrangement
from moe_core.midi.system import TEXT, decode_text

# Such as "Kontakt 1=cello", or several of those, or {"Kontakt 1": "cello"}.
TrackMap = str | Sequence[str] | Mapping[str, str]

# The files of a collection share most of their track names.
parse_track_name = lru_cache(4096)(program_of_track)


@dataclass(frozen=True)
class Part:
    """One program on one channel of one track. `name` is unique. With `by_name`, no message gave `program`."""

    track: int
    port: int
    channel: int
    program: int
    name: str
    track_name: str
    by_name: bool

    @property
    def source(self) -> tuple[int, int, int]:
        """Equal for the parts that a change of program separates."""
        return self.track, self.port, self.channel

    @property
    def instrument(self) -> str:
        return INSTRUMENTS[self.program].name


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())


def readable(text: str) -> str:
    """mido reads every byte as Latin-1, and today's programs write UTF-8."""
    return decode_text(text.encode("latin-1", "replace"))


def read_map(given: TrackMap | None, parts: Sequence[Part]) -> dict[str, int]:
    """The program for each part that the user names. A track's own name may hold commas and equals signs."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = [given] if isinstance(given, str) else given or []
        pairs = [pair for text in texts for pair in re.findall(r"(.+?)=([^=,;]*)(?:[,;]|$)", text) or [(text, "")]]

    mapping: dict[str, int] = {}
    for name, instrument in pairs:
        if not instrument.strip() or len(programs := ensemble_named(instrument).programs) != 1:
            raise InputError(f"'{name}' needs one instrument. Write it like --map \"Kontakt 1=cello\".")
        sources = {parts[index].source for index in find_parts(parts, name)}
        mapping |= {part.name: programs[0] for part in parts if part.source in sources}
    return mapping


def find_parts(parts: Sequence[Part], wanted: str | int) -> list[int]:
    """The parts of this name, or else the part of this number from 1, or else the one for this instrument."""
    text = _plain(str(wanted))
    found = [] if isinstance(wanted, int) else [index for index, part in enumerate(parts) if _plain(part.name) == text]
    if not found and text.isdecimal() and 1 <= int(text) <= len(parts):
        found = [int(text) - 1]
    if found := found or [index for index, part in enumerate(parts) if text and _plain(part.track_name) == text]:
        return found

    program = program_of_track(text)
    similar = [index for index, part in enumerate(parts) if text and text in _plain(part.name)]
    if len(similar := similar or [index for index, part in enumerate(parts) if part.program == program]) == 1:
        return similar

    # A kit is often spread over several tracks.
    if similar and all(parts[index].program == DRUMS for index in similar):
        return similar
    if "," in text:
        return [index for name in text.split(",") for index in find_parts(parts, name)]

    listed = ", ".join(f"{index + 1} {parts[index].name!r}" for index in (similar or range(len(parts)))[:40])
    raise InputError(f"{'Several tracks match' if similar else 'There is no track'} '{wanted}'. Choose from: {listed}.")


def name_parts(arrangement: Arrangement, mapping: Mapping[str, int]) -> list[Part]:
    """Return the parts of `arrangement` with unique names.

    `mapping` gives programs by name. It overrides the notices of earlier edits, which override the file's own.
    """
    parts = []
    sources = set()
    for part in arrangement.parts:
        instrument = INSTRUMENTS[part.program].name
        name = instrument.title()
        if part.track_name and part.has_own_track:
            name = f"{part.track_name} ({instrument})" if part.source in sources else part.track_name
        sources.add(part.source)
        parts.append(Part(*part.source, part.program, name, part.track_name, part.by_name))

    seen, totals = Counter[str](), Counter(_plain(part.name) for part in parts)
    for index, named in enumerate(parts):
        seen[name := _plain(named.name)] += 1
        parts[index] = replace(named, name=f"{named.name} #{seen[name]}") if totals[name] > 1 else named

    mapping = {**_read_instrument_notices(text for _, text in arrangement.system.get_texts(TEXT)), **mapping}
    return [replace(each, program=mapping[each.name], by_name=True) if each.name in mapping else each for each in parts]


def instrument_notices(parts: Sequence[Part]) -> list[str]:
    """Texts that keep, for the next edit, the instruments that no program change gives."""
    return [f"instrument of {part.name}: {part.instrument}" for part in parts if part.by_name]


def _read_instrument_notices(texts: Iterable[str]) -> dict[str, int]:
    matches = (re.fullmatch(r"instrument of (.+): (.+)", text) for text in texts)
    return {match[1]: PROGRAM_NAMED[match[2]] for match in matches if match and match[2] in PROGRAM_NAMED}
