"""Selection of the bars of a piece that make up one training example, and their tokenization."""

from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

import numpy as np

from midilm.data import arranging
from midilm.data.augmentation import Augmentation
from midilm.music.chords import Chord, find_chords
from midilm.music.keys import find_key
from midilm.music.piece import DRUMS, Array, Piece
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import MAX_LOOKAHEAD_BARS, Layout, encode_bars

# Low estimates, so that an excerpt is usually longer than its example.
_TOKENS_PER_NOTE = 2.0
_TOKENS_PER_BAND_NOTE = 2.2

# Probabilities that a window is at the start of its piece, and at its end. The rest lie anywhere.
_START_PROBABILITY = 0.3
_END_PROBABILITY = 0.25

# A key is estimated again at a change of signature only if every section has this many notes.
_MIN_KEY_NOTE_COUNT = 40

# With this few tracks left by `fewer_tracks`, the caption lists them, so that the model's default is a fuller band.
_MAX_STATED_TRACK_COUNT = 3


@dataclass(frozen=True)
class Window:
    """Consecutive bars of a piece. `stated_topics` are the facts that augmentation changed, which a caption states."""

    piece: Piece
    has_opening: bool
    has_ending: bool
    stated_topics: frozenset[str] = frozenset()


@dataclass(frozen=True)
class EncodedWindow:
    """The bars that fit into an example, their chords and their tokens."""

    piece: Piece
    chords: list[list[Chord]]
    tokens: list[int]


def _is_band(piece: Piece) -> bool:
    return DRUMS in piece.programs and len(piece.programs) > 2


def find_section_starts(piece: Piece) -> Array:
    """Return the bars in which a track enters after two bars of rest, and at least half of the tracks play."""
    is_active = np.zeros((len(piece.bars), len(piece.programs)), bool)
    is_active[piece.note_bars, piece.notes["track"]] = True
    has_entry = (is_active[2:-1] & is_active[3:] & ~is_active[1:-2] & ~is_active[:-3]).any(1)
    is_full = 2 * is_active[2:-1].sum(1) >= is_active.sum(1).max()
    return np.flatnonzero(has_entry & is_full) + 2


def cut_window(piece: Piece, token_count: int, augmentation: Augmentation, random: Random, at_start: bool) -> Window:
    """Return more than enough bars for `token_count` tokens: from the start, up to the end, or from between."""
    is_band = _is_band(piece)
    drops_tracks = len(piece.programs) > 3 and random.random() < augmentation.fewer_tracks
    note_count = int(token_count / (_TOKENS_PER_BAND_NOTE if is_band else _TOKENS_PER_NOTE))
    note_count *= 2 if drops_tracks else 1

    opens_at_section = is_band and not at_start and random.random() < augmentation.section_openings
    position = 0.0 if at_start else random.random()
    if position < _START_PROBABILITY:
        first_index = 0
        if opens_at_section and len(section_starts := find_section_starts(piece)):
            first_index = int(piece.note_bars.searchsorted(random.choice(section_starts.tolist())))
    elif position < _START_PROBABILITY + _END_PROBABILITY:
        first_index = max(0, len(piece.notes) - note_count)
    else:
        first_index = random.randint(0, max(0, len(piece.notes) - note_count // 2))
        opens_at_section = opens_at_section and random.random() < 0.5
        if opens_at_section and len(section_starts := find_section_starts(piece)):
            first_index = int(piece.note_bars.searchsorted(random.choice(section_starts.tolist())))

    first_bar, last_bar = piece.note_bars[[first_index, min(len(piece.notes), first_index + note_count) - 1]]
    has_opening = opens_at_section or first_bar == piece.note_bars[0]
    window = Window(piece.excerpt(first_bar, last_bar + 1), bool(has_opening), bool(last_bar == piece.note_bars[-1]))
    if not drops_tracks:
        return window

    excerpt = arranging.with_fewer_tracks(window.piece, random)
    excerpt = excerpt.excerpt(excerpt.note_bars[0], excerpt.note_bars[-1] + 1)
    is_small = is_band and len(excerpt.programs) <= _MAX_STATED_TRACK_COUNT
    return replace(window, piece=excerpt, stated_topics=frozenset(["instruments"] if is_small else []))


def _estimate_keys(piece: Piece, random: Random) -> Piece:
    """Replace the key signatures, which are often wrong, by estimates. They only mark where the key may change."""
    bars = piece.bars.copy()
    notes = piece.notes[piece.pitched]
    if not len(notes):
        # Drums have no key. A fixed one would become associated with words such as "beat".
        bars["key"] = random.randrange(v.KEY.count)
        return replace(piece, bars=bars)

    note_bars = piece.note_bars[piece.pitched]
    edges = [0, *(np.flatnonzero(np.diff(piece.bars["key"])) + 1), len(bars)]
    sections = [notes[(note_bars >= first) & (note_bars < end)] for first, end in pairwise(edges)]
    if all(len(section) >= _MIN_KEY_NOTE_COUNT for section in sections):
        bars["key"] = np.repeat([find_key(section).number for section in sections], np.diff(edges))
    else:
        bars["key"] = find_key(notes).number
    return replace(piece, bars=bars)


def _sample_lookahead_bar_count(piece: Piece, random: Random) -> int:
    """Return 0 for under three bars, or if key, metre or tempo change, which reordered bars could not express."""
    has_changes = len(np.unique(piece.bars)) > 1 or len(set(map(v.tempo_token, piece.tempos["bpm"].tolist()))) > 1
    if has_changes or len(piece.bars) < 3:
        return 0
    return random.randint(1, min(MAX_LOOKAHEAD_BARS, len(piece.bars) // 3))


def encode_window(window: Window, token_count: int, augmentation: Augmentation, random: Random) -> EncodedWindow:
    """Tokenize as many bars of `window` as fit into `token_count` tokens, with the tracks in random order."""
    piece = window.piece
    has_opening = window.has_opening
    has_ending = window.has_ending
    has_chords = random.random() < augmentation.chords
    has_hints = random.random() < augmentation.part_hints
    has_lookahead = random.random() < augmentation.lookahead
    keeps_ending = has_ending and (not has_opening or random.random() < 0.5)

    while True:
        tracks = np.unique(piece.notes["track"]).tolist()
        random.shuffle(tracks)
        piece = _estimate_keys(piece.regrouped([[track] for track in tracks]), random)
        chords = find_chords(piece)
        layout = Layout(
            opening=has_opening,
            ending=has_ending,
            chords=chords if has_chords else (),
            density_tracks={track for track in range(len(tracks)) if has_hints and random.random() < 0.6},
            range_tracks={track for track in range(len(tracks)) if has_hints and random.random() < 0.6},
            lookahead_bar_count=_sample_lookahead_bar_count(piece, random) if has_lookahead else 0,
        )
        tokens = encode_bars(piece, layout)

        # An example with an ending or lookahead must fit whole. Any other may be truncated inside a bar.
        capacity = token_count if has_ending or layout.lookahead_bar_count else token_count * 1.15
        if len(tokens) <= capacity or piece.note_bars[0] == piece.note_bars[-1]:
            return EncodedWindow(piece, chords, tokens[:token_count])

        kept_note_count = max(1, int(len(piece.notes) * capacity / len(tokens) * 0.97))
        if keeps_ending:
            first_bar = min(piece.note_bars[-kept_note_count] + 1, piece.note_bars[-1])
            piece = piece.excerpt(first_bar, len(piece.bars))
            # A band's last bars may stand for a whole short song, which has both an opening and an ending.
            has_opening = has_opening and _is_band(piece) and augmentation.section_openings > 0
        else:
            piece = piece.excerpt(0, max(piece.note_bars[kept_note_count], piece.note_bars[0] + 1))
            has_ending = False
