"""From `bars` tokens to a piece."""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from midilm.music.keys import Key
from midilm.music.piece import BAR, DRUMS, NOTE, TEMPO, Meter, Piece, in_order
from midilm.tokens import vocabulary as v


class _Decoder:
    """Reads any sequence. What makes no sense where it stands is passed over, so unguided samples decode too."""

    def __init__(self) -> None:
        self.meter, self.key = Meter(4, 4), Key(0, False).number
        self.bars: list[list[int]] = []
        self.tempos = {(0, 0): 120.0}  # by bar and offset
        self.notes: list[tuple[int, int, int, int, int, int]] = []

        self.tracks: dict[tuple[int, int], int] = {}  # by program and twin
        self.track_levels: dict[int, int] = {}
        self.unfilled: list[int] = []

        self.bar, self.in_head, self.short = -1, False, False
        self.track, self.twin, self.drums = -1, 0, False
        self.offset = self.advances = self.ties = 0
        self.duration, self.level = 24, 10

    def read(self, token: int) -> None:
        kind = v.KIND_OF[token]
        value = token - kind.first

        if kind is v.PITCH or kind is v.DRUM:
            self.add_note(value, drum=kind is v.DRUM)
        elif kind is v.POSITION:
            self.move_to(self.advances * v.POSITION.count + value)
        elif kind is v.DURATION:
            self.duration, self.ties = self.ties * v.DURATION.count + value + 1, 0
        elif kind is v.VELOCITY:
            self.level = value
            if self.bar < 0:
                self.track_levels[self.track] = value
        elif kind is v.TWIN:
            self.twin = value + 1
        elif kind is v.PROGRAM:
            self.start_part(value)
        elif token == v.ADVANCE:
            self.advances += 1
        elif token == v.TIE:
            self.ties += 1
        elif token == v.BAR:
            self.bars.append([self.meter.steps, *self.meter, self.key])
            self.bar, self.in_head, self.track, self.offset = len(self.bars) - 1, True, -1, 0
        elif token == v.GAP and self.bar >= 0 and self.bar not in self.unfilled[-1:]:
            self.unfilled.append(self.bar)
        elif token == v.FILL and self.unfilled:
            self.bar, self.in_head, self.track = self.unfilled.pop(0), False, -1
        elif self.in_head or self.bar < 0:
            self.read_signature(token, kind, value)

    def read_signature(self, token: int, kind: v.Kind, value: int) -> None:
        if kind is v.KEY:
            self.key = value
        elif kind is v.NUMERATOR:
            self.meter = self.meter._replace(numerator=value + 1)
        elif kind is v.DENOMINATOR:
            self.meter = self.meter._replace(denominator=v.DENOMINATORS[value])
        elif kind is v.TEMPO:
            self.tempos[max(self.bar, 0), self.offset] = v.TEMPOS[value]
        self.short = token == v.SHORT

        if self.in_head and kind in (v.KEY, v.NUMERATOR, v.DENOMINATOR):
            self.bars[-1] = [self.meter.steps, *self.meter, self.key]

    def move_to(self, offset: int) -> None:
        if self.short and self.in_head:
            self.bars[-1][0] = min(max(offset, 1), self.meter.steps)
        elif self.bar >= 0:
            self.offset = offset
        self.short, self.advances = False, 0

    def start_part(self, program: int) -> None:
        self.track = self.tracks.setdefault((program, self.twin), len(self.tracks))
        self.drums = program == DRUMS
        self.level = self.track_levels.get(self.track, self.level)
        self.in_head, self.twin, self.offset = False, 0, 0

    def add_note(self, pitch: int, drum: bool) -> None:
        if self.bar >= 0 and self.track >= 0 and drum == self.drums and self.offset < self.bars[self.bar][0]:
            duration = v.DRUM_STEPS if drum else self.duration
            self.notes.append((self.bar, self.offset, duration, pitch, v.velocity_of(self.level), self.track))

    def piece(self) -> Piece:
        bars = np.array([tuple(bar) for bar in self.bars] or [(self.meter.steps, *self.meter, self.key)], BAR)
        starts = (np.cumsum(bars["length"]) - bars["length"]).tolist()

        notes = np.array([(starts[bar] + offset, *rest) for bar, offset, *rest in self.notes], NOTE)
        tempos = [
            (starts[bar] + offset, bpm) for (bar, offset), bpm in self.tempos.items() if offset < bars["length"][bar]
        ]
        return Piece(
            in_order(notes), bars, np.array(sorted(tempos), TEMPO), tuple(program for program, _ in self.tracks)
        )


def _restore_bar_order(tokens: list[int]) -> list[int]:
    """Move the bars between `Lookahead` and `Resume` to the end, where they replace the closing `Bar`."""
    if v.LOOKAHEAD not in tokens or v.RESUME not in tokens[tokens.index(v.LOOKAHEAD) :]:
        return tokens

    lookahead_index = tokens.index(v.LOOKAHEAD)
    resume_index = tokens.index(v.RESUME, lookahead_index)
    resumed = [token for token in tokens[resume_index + 1 :] if token != v.PAD]
    if resumed[-1:] == [v.BAR]:
        resumed.pop()
    return tokens[:lookahead_index] + resumed + tokens[lookahead_index + 1 : resume_index]


def decode_bars(tokens: Iterable[int]) -> Piece:
    """Return the piece that `tokens` spell up to the first `End`, with lookahead bars and `Fill` parts in order."""
    decoder = _Decoder()
    for token in _restore_bar_order(list(takewhile(lambda token: token != v.EOS, tokens))):
        decoder.read(token)
    return decoder.piece()
