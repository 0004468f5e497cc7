"""Chord progressions as people write them: "Am7 F | C/E G", or in Roman numerals."""

import re
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from midilm.music.chords import QUALITIES, Chord
from midilm.music.keys import KEY_PROFILES, Key
from midilm.music.piece import Meter
from midilm.text.notation import PITCH_CLASSES
from moe_core import InputError

MAX_CHARACTERS = 20_000
MOST_IN_A_BAR = 8

_NUMERALS = ["i", "ii", "iii", "iv", "v", "vi", "vii"]
_SCALES = {False: (0, 2, 4, 5, 7, 9, 11), True: (0, 2, 3, 5, 7, 8, 10)}
_DEGREES = {2: 2, 4: 5, 5: 7, 6: 9, 9: 2, 11: 5, 13: 9}

_NOTE = r"[A-Ga-g][#b]?"
_NUMERAL = r"[#b]?(?i:vii|vi|v|iv|iii|ii|i)"
_SYMBOL = re.compile(rf"(?P<root>{_NUMERAL}|{_NOTE})(?P<suffix>(?:6/9|[^/])*)(?:/(?P<over>{_NUMERAL}|{_NOTE}))?")
_SUFFIX = re.compile(
    r"(?P<minor>(?i:min)|mi|m(?!a(?!dd))|-)?(?P<dim>(?i:dim)|[°o])?(?P<half>ø)?(?P<aug>(?i:aug)|\+)?"
    r"(?P<major>(?i:maj)|ma|M|[Δ∆^])?(?P<number>6/?9|13|11|[25679])?(?P<sus>(?i:sus)[24]?)?"
    r"(?P<changes>(?:(?i:add)?[#b+-]?(?:13|11|[24569]))*)"
)
_HELD, _NO_CHORD = ("%", "/", "."), ("N.C.", "N.C", "NC")


@dataclass(frozen=True)
class Symbol:
    """A chord whose `root` may be a numeral. `over` is a bass note, or for a numeral the chord that it leads to."""

    text: str
    root: str
    intervals: frozenset[int]
    over: str | None

    @property
    def is_numeral(self) -> bool:
        return self.root[-1] in "IViv"

    def chord(self, key: Key, offset: int) -> Chord:
        bass = None
        if self.over and self.over[-1] in "IViv":
            key = Key.on(_pitch_class(self.over, key), self.over[-1].islower())
        elif self.over:
            bass = _pitch_class(self.over, key)

        # In minor, a diminished chord on the seventh degree stands on the leading note.
        root = (_pitch_class(self.root, key) + (key.minor and self.root == "vii")) % 12
        bass = root if bass is None else bass
        differences = [len(self.intervals ^ set(each)) + len(set(each) - self.intervals) for _, each, _ in QUALITIES]
        tones = {(root + interval) % 12 for interval in self.intervals} | {bass}
        return Chord(offset, root, int(np.argmin(differences)), bass, tuple(sorted(tones)))


def _pitch_class(name: str, key: Key) -> int:
    if name[-1] not in "IViv":
        return (PITCH_CLASSES[name[0].lower()] + name[1:].count("#") - name[1:].count("b")) % 12

    # A flat counts from the major scale, so that bVII is the same chord in both modes.
    degree, shift = _NUMERALS.index(name.lstrip("#b").lower()), name.count("#") - name.count("b")
    return (key.tonic + _SCALES[key.minor and shift >= 0][degree] + shift) % 12


def _intervals(suffix: re.Match[str], is_minor: bool) -> frozenset[int]:
    number, is_diminished = suffix["number"] or "", suffix["dim"] or suffix["half"]
    third = 3 if is_minor or suffix["minor"] or is_diminished else 4
    fifth = 6 if is_diminished else 8 if suffix["aug"] else 7
    if suffix["sus"]:
        third = 2 if suffix["sus"].endswith("2") else 5
    if number == "5":
        return frozenset({0, 8, 4} if suffix["aug"] else {0, fifth})

    tones = {
        0,
        third,
        fifth,
        *{"2": [2], "6": [9], "69": [9, 2], "9": [2], "11": [2, 5], "13": [2, 9]}.get(number.replace("/", ""), []),
    }
    if number in ("7", "9", "11", "13") or suffix["half"] or (suffix["major"] or "-") in "Δ∆^":
        tones.add(11 if suffix["major"] else 9 if suffix["dim"] else 10)

    for sign, degree in re.findall(r"([#b+-]?)(13|11|\d)", suffix["changes"]):
        natural = _DEGREES[int(degree)]
        tones = tones - {natural} | {natural + {"": 0, "#": 1, "+": 1}.get(sign, -1)}
    return frozenset(tones)


def _opens_with_cadence(chords: list[Chord]) -> bool:
    """Whether the first three are a ii, a V7 and their major I, and the last is not that ii. Then the I is home."""
    first = chords[:3]
    above = [{(tone - each.root) % 12 for tone in each.pitch_classes} for each in first]
    falls = [(each.root - first[-1].root) % 12 for each in first] == [2, 7, 0] and chords[-1].root != first[0].root
    return falls and 3 in above[0] and {4, 10} <= above[1] and 4 in above[2]


def _symbol(text: str) -> Symbol:
    plain = text.replace("♯", "#").replace("♭", "b").replace("º", "°")
    match = _SYMBOL.fullmatch(re.sub(r"7?\(?alt\)?", "7#5b9#9", re.sub(r"(?<=[79])(\+|aug)(?!\d)", "#5", plain)))
    suffix = match and _SUFFIX.fullmatch(re.sub(r"[()]", "", match["suffix"]))
    if not match or not suffix:
        raise InputError(f"'{text}' is not a chord. Write chords like Am7, F#dim, C/E, Bbmaj7 or ii7.")

    root, over = match["root"], match["over"]
    is_numeral = root[-1] in "IViv"
    if (over and over[-1] in "IViv" and not is_numeral) or (is_numeral and suffix["changes"] in ("4", "5")):
        raise InputError(f"'{text}' is not understood. Write an inversion with its bass note, as in C/G.")
    return Symbol(text, root, _intervals(suffix, is_numeral and root[-1].islower()), over)


@dataclass(frozen=True)
class Progression:
    """Each bar's symbols, which share it equally. None is no chord. It repeats for as long as the music lasts."""

    bars: tuple[tuple[Symbol | None, ...], ...]

    def __str__(self) -> str:
        return " | ".join(" ".join(each.text if each else "N.C." for each in bar) for bar in self.bars)

    @property
    def symbols(self) -> list[Symbol]:
        return [symbol for bar in self.bars for symbol in bar if symbol]

    def chords_of(self, bar: int, key: Key, meter: Meter) -> list[Chord]:
        """Chords change on beats where they can, and the earlier ones get the spare beats."""
        symbols, beats = self.bars[bar % len(self.bars)], meter.steps // meter.beat_steps
        chords: list[Chord] = []
        for index, symbol in enumerate(symbols):
            on_beat = -(-index * beats // len(symbols)) * meter.beat_steps
            offset = on_beat if len(symbols) <= beats else index * meter.steps // len(symbols)
            if symbol and (not chords or (chords[-1].offset < offset and symbol != symbols[index - 1])):
                chords.append(symbol.chord(key, offset))
        return chords

    @property
    def mode(self) -> str | None:
        """What the tonic's numeral says."""
        tonics = [each.root for each in self.symbols if each.root in ("I", "i")]
        return {"I": "major", "i": "minor"}[tonics[0]] if tonics else None

    def likeliest_key(self, mode: str | None) -> Key | None:
        """The key that named chords are in. Numerals fit any."""
        if not (chords := [each.chord(Key(0, False), 0) for each in self.symbols if not each.is_numeral]):
            return None

        counts = np.bincount([tone for chord in chords for tone in chord.pitch_classes], minlength=12)
        chords = [next(run) for _, run in groupby(chords, lambda each: (each.root, each.quality))]
        keys = [Key.on(tonic, minor) for minor in (False, True) for tonic in range(12)]
        start = 2 if _opens_with_cadence(chords) else 0

        def fit(index: int) -> float:
            key = keys[index]
            is_home = [each.root == key.tonic and ((each.root + 4) % 12 in each.tones) != key.minor for each in chords]
            in_scale = counts[key.scale].sum() / counts.sum() - 0.03 * key.minor
            return (
                2 * in_scale
                + 0.5 * KEY_PROFILES[index] @ counts / np.linalg.norm(counts)
                + 0.3 * is_home[start]
                + 0.25 * is_home[-1]
            )

        return keys[max((index for index, key in enumerate(keys) if mode in (None, key.mode)), key=fit)]


def progression_named(text: str) -> Progression:
    """Without bar lines each chord has a bar. With them, "%" repeats a bar and "/" holds a chord for its share."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The chords have {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}.")

    text = re.sub(r"\|:([^:]*):\|", r"|\1|\1|", text)

    # A dash separates chords, as in I-V-vi-IV, unless it stands for minor or flat, as in A-7.
    spaced = re.sub(r"(?<![\w)#♯♭°])-|-(?=[A-GIViv]|b[IViv])|[–—→;:]|,(?![^(]*\))", " ", text).replace(",", "")
    cells = (
        [each.split() for each in re.split(r"[|\n]", spaced)] if "|" in text else [[each] for each in spaced.split()]
    )

    bars: list[tuple[Symbol | None, ...]] = []
    for cell in filter(None, cells):
        if len(cell) > MOST_IN_A_BAR or (cell[0] in _HELD and not bars):
            raise InputError(f"'{' '.join(cell)}' is not a bar of chords. Give 1 to {MOST_IN_A_BAR} between bar lines.")
        bar: list[Symbol | None] = []
        for word in cell:
            bar.append((bar or bars[-1])[-1] if word in _HELD else None if word.upper() in _NO_CHORD else _symbol(word))
        if None in bar and any(bar):
            raise InputError(f"In '{' '.join(cell)}', N.C. shares a bar with a chord. Give it a whole bar.")
        bars.append(bars[-1] if cell == ["%"] else tuple(bar))

    if not any(map(any, bars)):
        raise InputError('There are no chords. Write them like "Am F C G", or "Am F | C G" for two to a bar.')
    return Progression(tuple(bars))
