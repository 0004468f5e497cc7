"""Finding the chords that a piece's notes spell."""

from typing import NamedTuple

import numpy as np

from midilm.music.keys import KEY_PROFILES, Key
from midilm.music.piece import STEPS_PER_QUARTER, Array, Meter, Piece

# Symbol, intervals, and how much better a rarer chord must fit to be named. The order is part of the token format.
QUALITIES = (
    ("", (0, 4, 7), 0.0),
    ("m", (0, 3, 7), 0.0),
    ("7", (0, 4, 7, 10), 0.03),
    ("m7", (0, 3, 7, 10), 0.07),
    ("maj7", (0, 4, 7, 11), 0.08),
    ("dim", (0, 3, 6), 0.03),
    ("dim7", (0, 3, 6, 9), 0.03),
    ("m7b5", (0, 3, 6, 10), 0.06),
    ("aug", (0, 4, 8), 0.07),
    ("sus4", (0, 5, 7), 0.08),
    ("sus2", (0, 2, 7), 0.09),
    ("6", (0, 4, 7, 9), 0.08),
    ("m6", (0, 3, 7, 9), 0.08),
    ("5", (0, 7), 0.17),
)

# A row for each quality and root.
MEMBERS = np.array(
    [np.roll(np.isin(np.arange(12), intervals), root) for _, intervals, _ in QUALITIES for root in range(12)]
)
_TEMPLATES = MEMBERS / np.sqrt(MEMBERS.sum(1, keepdims=True))
_ROOTS = np.tile(np.arange(12), len(QUALITIES))
_RARITY = np.repeat([rarity for _, _, rarity in QUALITIES], 12)

# Whether a chord has a tone outside a key: [key number, chord row].
_HAS_FOREIGN_TONE = np.array([MEMBERS @ ~np.isin(np.arange(12), Key.from_number(key).scale) for key in range(30)])


class Chord(NamedTuple):
    """A chord from `offset` steps into its bar. `root` and `bass` are pitch classes; `quality` indexes QUALITIES.

    `tones` are its pitch classes where a symbol names more than a quality can, as in C9.
    """

    offset: int
    root: int
    quality: int
    bass: int
    tones: tuple[int, ...] = ()

    @property
    def pitch_classes(self) -> list[int]:
        return list(self.tones) or [(self.root + interval) % 12 for interval in QUALITIES[self.quality][1]]

    def symbol(self, key: Key) -> str:
        """Such as "F#m7", without the bass."""
        return key.name_of(self.root) + QUALITIES[self.quality][0]


def _list_chord_spans(piece: Piece) -> tuple[Array, Array]:
    """Return the bar and the offset of each span that may have a chord: a bar, or half of one with even beats."""
    is_halved = {}
    for length, numerator, denominator, _ in set(piece.bars.tolist()):
        meter = Meter(numerator, denominator)
        has_even_beats = length == meter.steps and length % (2 * meter.beat_steps) == 0
        is_halved[length, numerator, denominator] = has_even_beats and length >= 3 * STEPS_PER_QUARTER

    span_bars = np.repeat(np.arange(len(piece.bars)), [1 + is_halved[bar[:3]] for bar in piece.bars.tolist()])
    is_second_half = np.diff(span_bars, prepend=-1) == 0
    return span_bars, is_second_half * piece.bars["length"][span_bars] // 2


def _compute_chroma(notes: Array, edges: Array) -> tuple[Array, Array]:
    """Return the weight of each pitch class, [span_count, 12], and the bass pitch class of spans with `edges`."""
    span_count = len(edges) - 1
    starts = notes["start"]
    ends = np.minimum(starts + notes["duration"], edges[-1])
    first_spans = edges.searchsorted(starts, "right") - 1
    overlap_counts = (edges.searchsorted(ends) - first_spans) * (ends > starts)

    # One row for each note in each span that it overlaps.
    note_indices = np.repeat(np.arange(len(notes)), overlap_counts)
    spans = np.arange(len(note_indices)) + (first_spans - overlap_counts.cumsum() + overlap_counts)[note_indices]
    starts = starts[note_indices]
    pitches = notes["pitch"][note_indices].astype(int)
    overlaps = np.minimum(ends[note_indices], edges[spans + 1]) - np.maximum(starts, edges[spans])

    # Notes that sound at the start of a span count extra: those after it are often passing notes.
    weights = overlaps * np.where(starts <= edges[spans], 1.5, 1)
    chroma = np.bincount(spans * 12 + pitches % 12, weights, minlength=span_count * 12).reshape(span_count, 12)
    lowest_pitches = np.full(span_count, 127)
    np.minimum.at(lowest_pitches, spans, pitches)
    return chroma, lowest_pitches % 12


def find_chords(piece: Piece) -> list[list[Chord]]:
    """Each bar's chords: one, or two where a bar with an even count of beats changes halfway, or none in silence."""
    span_bars, offsets = _list_chord_spans(piece)
    edges = np.append(piece.bar_lines[span_bars] + offsets, piece.bar_lines[-1])
    chroma, basses = _compute_chroma(piece.notes[piece.pitched], edges)

    norms = np.linalg.norm(chroma, axis=1, keepdims=True)
    fits = np.einsum("sp,cp->sc", chroma, _TEMPLATES) / norms.clip(min=1e-9) - _RARITY
    fits += 0.08 * (basses[:, None] == _ROOTS) - 0.04 * _HAS_FOREIGN_TONE[piece.bars["key"][span_bars]]
    # Rounding makes chords that fit equally well tie exactly, so that the first in QUALITIES is named.
    best_rows = fits.round(9).argmax(1)
    basses = np.where(MEMBERS[best_rows, basses], basses, _ROOTS[best_rows])

    chords: list[list[Chord]] = [[] for _ in range(len(piece.bars))]
    for bar, offset, row, bass in np.stack([span_bars, offsets, best_rows, basses], 1)[norms[:, 0] > 0].tolist():
        quality, root = divmod(row, 12)
        if not chords[bar] or chords[bar][0][1:3] != (root, quality):
            chords[bar].append(Chord(offset, root, quality, bass))
    return chords


def key_of_passage(piece: Piece, signature: Key | None = None, mode: str | None = None) -> Key:
    """The key to write in among these notes. A profile alone often takes a short passage for its subdominant.

    So it also counts how much is in the scale, the first and last bass notes, and any `signature`.
    """
    notes = piece.notes[piece.pitched]
    if not len(notes):
        return signature or Key(0, False)

    times = np.bincount(notes["pitch"] % 12, notes["duration"], minlength=12)
    fits = KEY_PROFILES @ times / max(1e-9, float(np.linalg.norm(times - times.mean())))
    bars = piece.note_bars[piece.pitched]
    first, last = (notes["pitch"][bars == bar].min() % 12 for bar in bars[[0, -1]])
    keys = [Key.on(tonic, minor) for minor in (False, True) for tonic in range(12)]

    def score(index: int) -> float:
        key = keys[index]
        in_scale = times[key.scale].sum() / times.sum() - 0.015 * key.minor
        is_signed = signature is not None and key == signature.transposed(0)
        return fits[index] + 2 * in_scale + 0.12 * (key.tonic == first) + 0.08 * (key.tonic == last) + 0.15 * is_signed

    best = keys[max((index for index, key in enumerate(keys) if mode in (None, key.mode)), key=score)]
    return signature if signature and signature.transposed(0) == best else best
