"""From a piece to `bars` tokens. docs/tokens.md gives the grammar."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from midilm.music.chords import Chord
from midilm.music.piece import Array, Meter, Piece
from midilm.tokens import vocabulary as v
from moe_core import InputError

MAX_LOOKAHEAD_BARS = 4


@dataclass(frozen=True)
class Layout:
    """The optional parts of a sequence. Bars and tracks count from 0."""

    opening: bool = True  # the first bar is the piece's first
    ending: bool = True  # the last bar is the piece's last, so the bars count down to it
    chords: Sequence[Sequence[Chord]] = ()  # for each bar, or empty
    density_tracks: Set[int] = frozenset()
    range_tracks: Set[int] = frozenset()
    lookahead_bar_count: int = 0  # how many of the last bars come before all the others
    bars_after: int = 0  # with `ending`, how many bars the piece has after these


def position_tokens(offset: int) -> list[int]:
    """A step within a bar."""
    advances, rest = divmod(offset, v.POSITION.count)
    return [v.ADVANCE] * advances + [v.POSITION(rest)]


def duration_tokens(steps: int) -> list[int]:
    """A note's length: a tie for each whole note past the first, then the rest."""
    ties, rest = divmod(steps - 1, v.DURATION.count)
    return [v.TIE] * ties + [v.DURATION(rest)]


def meter_tokens(meter: Meter) -> list[int]:
    if meter.numerator > v.NUMERATOR.count or meter.denominator not in v.DENOMINATORS:
        raise InputError(f"its metre {meter} is beyond {v.NUMERATOR.count} beats of a 32nd note or longer")
    return [v.NUMERATOR(meter.numerator - 1), v.DENOMINATOR(v.DENOMINATORS.index(meter.denominator))]


def track_tokens(programs: Sequence[int]) -> list[list[int]]:
    """Each track's name in a sequence: its program, after a twin number for all but that program's first track."""
    seen, names = Counter[int](), []
    for program in programs:
        if seen[program] > v.TWIN.count:
            raise InputError(f"it has over {v.TWIN.count + 1} tracks of one instrument")
        names.append([v.TWIN(seen[program] - 1), v.PROGRAM(program)] if seen[program] else [v.PROGRAM(program)])
        seen[program] += 1
    return names


def chord_tokens(chord: Chord) -> list[int]:
    place = position_tokens(chord.offset) if chord.offset else []
    return place + [v.ROOT(chord.root), v.QUALITY(chord.quality)] + [v.BASS(chord.bass)] * (chord.bass != chord.root)


def countdown_tokens(bars_left: int) -> list[int]:
    """`bars_left` includes the bar that this starts."""
    return [v.COUNTDOWN(bars_left - 1)] if bars_left <= v.COUNTDOWN.count else []


def encode_join(bars_left: int) -> list[int]:
    """Return the marker of a bar that is the `bars_left`-th last before the lookahead bars, if it has one."""
    return [v.JOIN(bars_left - 1)] if 0 < bars_left <= v.JOIN.count else []


def _find_changes(values: Array) -> Array:
    """Return a mask of the values that differ from their predecessors. The first always does."""
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]


def _encode_parts(piece: Piece, layout: Layout, is_expressive: bool) -> dict[int, list[int]]:
    """Return the hint and note tokens of each part that has notes, keyed by `bar * track_count + track`."""
    part_ids = piece.note_bars * len(piece.programs) + piece.notes["track"]
    order = np.argsort(part_ids, kind="stable")
    notes = piece.notes[order]
    part_ids = part_ids[order]
    is_pitched = piece.pitched[order]
    offsets = notes["start"] - piece.bar_lines[piece.note_bars[order]]
    levels = notes["velocity"].astype(int) // v.VELOCITY_STEP
    pitches = notes["pitch"].astype(int)

    # Position, velocity and duration hold until they change, within one part.
    starts_part = _find_changes(part_ids)
    has_position = starts_part | _find_changes(offsets)
    has_velocity = (starts_part | _find_changes(levels)) & is_expressive
    has_duration = (starts_part | _find_changes(notes["duration"])) & is_pitched
    advances, positions = np.divmod(offsets, v.POSITION.count)
    ties, durations = np.divmod(notes["duration"] - 1, v.DURATION.count)

    # Each note has a column for every token type that may precede its pitch: the id, and how often it is written.
    part_starts = np.flatnonzero(starts_part)
    columns: list[tuple[Array | int, Array | int]] = []
    if layout.density_tracks or layout.range_tracks:
        part_indices = starts_part.cumsum() - 1
        onset_counts = np.bincount(part_indices, has_position)[part_indices]
        has_density = starts_part & np.isin(notes["track"], list(layout.density_tracks))
        has_range = starts_part & is_pitched & np.isin(notes["track"], list(layout.range_tracks))
        bands = pitches // v.SEMITONES_PER_RANGE
        columns += [
            (v.DENSITY.first + np.searchsorted(v.DENSITY_LIMITS, onset_counts), has_density),
            (v.LOWEST.first + np.minimum.reduceat(bands, part_starts)[part_indices], has_range),
            (v.HIGHEST.first + np.maximum.reduceat(bands, part_starts)[part_indices], has_range),
        ]
    columns += [
        (v.ADVANCE, advances * has_position),
        (v.POSITION.first + positions, has_position),
        (v.VELOCITY.first + levels, has_velocity),
        (v.TIE, ties * has_duration),
        (v.DURATION.first + durations, has_duration),
        (pitches + np.where(is_pitched, v.PITCH.first, v.DRUM.first), 1),
    ]

    ids, counts = np.empty((2, len(notes), len(columns)), np.int64)
    for index, (column_ids, column_counts) in enumerate(columns):
        ids[:, index] = column_ids
        counts[:, index] = column_counts
    tokens = np.repeat(ids.ravel(), counts.ravel()).tolist()
    note_lengths = counts.sum(1)
    bounds = [*(note_lengths.cumsum() - note_lengths)[part_starts].tolist(), len(tokens)]
    parts = (tokens[start:end] for start, end in pairwise(bounds))
    return dict(zip(part_ids[part_starts].tolist(), parts, strict=True))


class Encoder:
    """The tokens of a piece, by header, bar and part."""

    def __init__(self, piece: Piece, layout: Layout) -> None:
        self.piece, self.layout = piece, layout
        self.names = track_tokens(piece.programs)

        has_level = np.zeros((len(piece.programs), v.VELOCITY.count), bool)
        has_level[piece.notes["track"], piece.notes["velocity"] // v.VELOCITY_STEP] = True
        self.expressive = bool((has_level.sum(1) > 1).any())
        self.flat_levels = np.where(has_level.any(1), has_level.argmax(1), v.DEFAULT_VELOCITY_LEVEL).tolist()
        self.parts = _encode_parts(piece, layout, self.expressive)

        self.tempo_changes: dict[int, list[int]] = defaultdict(list)
        tempos = [v.tempo_token(bpm) for bpm in piece.tempos["bpm"].tolist()]
        for index, start in enumerate(piece.tempos["start"].tolist()):
            if index and tempos[index] != tempos[index - 1]:
                bar = int(np.searchsorted(piece.bar_lines, start, "right")) - 1
                offset = start - int(piece.bar_lines[bar])
                self.tempo_changes[bar] += [*(position_tokens(offset) if offset else []), tempos[index]]

    def header(self) -> list[int]:
        piece = self.piece
        tokens = [v.BOS, v.OPENING if self.layout.opening else v.MIDWAY, *meter_tokens(piece.meter_at(0))]
        tokens += [v.tempo_token(piece.tempos["bpm"][0]), v.KEY(int(piece.bars["key"][0]))]
        tokens.append(v.EXPRESSIVE if self.expressive else v.FLAT)

        for name, level in zip(self.names, self.flat_levels, strict=True):
            tokens += name if self.expressive else [*name, v.VELOCITY(level)]
        return tokens

    def bar_head(self, bar: int, bars_to_join: int = 0) -> list[int]:
        bars, meter = self.piece.bars, self.piece.meter_at(bar)
        tokens = [v.BAR, *encode_join(bars_to_join)]
        if self.layout.ending:
            tokens += countdown_tokens(len(bars) + self.layout.bars_after - bar)

        if bar and bars["key"][bar] != bars["key"][bar - 1]:
            tokens.append(v.KEY(int(bars["key"][bar])))
        if bar and meter != self.piece.meter_at(bar - 1):
            tokens += meter_tokens(meter)
        if bars["length"][bar] != meter.steps:
            tokens += [v.SHORT, *position_tokens(int(bars["length"][bar]))]
        return tokens + self.tempo_changes[bar]

    def chords(self, bar: int) -> list[int]:
        return (
            [token for chord in self.layout.chords[bar] for token in chord_tokens(chord)] if self.layout.chords else []
        )

    def part(self, bar: int, track: int) -> list[int]:
        rest = [v.DENSITY(0)] if track in self.layout.density_tracks else []
        return self.names[track] + self.parts.get(bar * len(self.names) + track, rest)

    def whole_bar(self, bar: int, bars_to_join: int = 0) -> list[int]:
        """Return a bar's tokens. `bars_to_join` counts this bar and the others before the lookahead bars."""
        tokens = self.bar_head(bar, bars_to_join) + self.chords(bar)
        for track in range(len(self.names)):
            tokens += self.part(bar, track)
        return tokens


def encode_bars(piece: Piece, layout: Layout | None = None) -> list[int]:
    """Return the tokens of `piece`, bar by bar and, within a bar, track by track."""
    layout = layout or Layout()
    encoder = Encoder(piece, layout)
    tokens = encoder.header()
    join_bar = len(piece.bars) - layout.lookahead_bar_count

    if not layout.lookahead_bar_count:
        for bar in range(join_bar):
            tokens += encoder.whole_bar(bar)
        return [*tokens, v.EOS] if layout.ending else tokens

    tokens.append(v.LOOKAHEAD)
    for bar in range(join_bar, len(piece.bars)):
        tokens += encoder.whole_bar(bar)
    tokens.append(v.RESUME)
    for bar in range(join_bar):
        tokens += encoder.whole_bar(bar, join_bar - bar)
    return [*tokens, v.BAR]
