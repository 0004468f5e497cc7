"""The parts of a piece that are to be written, and what can be known about them beforehand."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midilm.composing.steering import Sequel
from midilm.composing.voices import Voice, voice_for
from midilm.music.chords import Chord, find_chords, key_of_passage
from midilm.music.keys import Key
from midilm.music.piece import Array, Piece, is_line
from midilm.text.controls import Controls

# Bars to either side from which a key, a range and a part's size are judged.
NEARBY = 12


@dataclass(frozen=True, eq=False)
class Gaps:
    """`piece` has only the notes that stay, and `original` also those that are replaced. Takes share all of this.

    `cells` gives, for each bar, the tracks to write and whether each must play there. With `ending`, the last of
    these bars closes the piece. The last bar of a piece that `is_loop` leads to its first.
    """

    piece: Piece
    original: Piece
    cells: Mapping[int, Mapping[int, bool]]
    controls: Controls
    ending: bool = False
    is_loop: bool = False

    @property
    def bars(self) -> range:
        return range(min(self.cells), max(self.cells) + 1)

    @cached_property
    def tracks(self) -> list[int]:
        return sorted({track for cells in self.cells.values() for track in cells})

    def _around(self, piece: Piece, first: int, end: int) -> Piece:
        return piece.excerpt(max(0, first - NEARBY), min(len(piece.bars), end + NEARBY))

    @cached_property
    def nearby(self) -> Piece:
        """The original, from some bars before the gaps to some after."""
        return self._around(self.original, self.bars.start, self.bars.stop)

    def played_by(self, track: int) -> Array:
        """The track's notes near the gaps, or failing that anywhere."""
        near = self.nearby.notes[self.nearby.notes["track"] == track]
        return near if len(near) >= 8 else self.original.notes[self.original.notes["track"] == track]

    @cached_property
    def voices(self) -> list[Voice]:
        texture, programs = self.controls.texture, self.piece.programs
        voices = [voice_for(program, texture, self.played_by(track), True) for track, program in enumerate(programs)]

        # A new part that plays chords stays under the tune, and supplies the harmony if a tune is all there is.
        if len(pitched := self.nearby.notes[self.nearby.pitched]):
            is_bare = is_line(pitched)
            tune = int(
                np.median(np.maximum.reduceat(pitched["pitch"], np.unique(pitched["start"], return_index=True)[1]))
            )
            for track, voice in ((track, voices[track]) for track in self.tracks if not len(self.played_by(track))):
                if voice.role == "chords" and "ranges" not in texture.of(voice.program) and tune - voice.lowest >= 19:
                    voices[track] = replace(voice, highest=min(voice.highest, max(tune - 2, 64)), strums=is_bare)
        return voices

    @cached_property
    def notes_per_bar(self) -> Array:
        """For each track, in the nearby bars where it plays. A new one is taken to be of a usual size."""
        count, notes = len(self.piece.programs), self.nearby.notes
        bars = np.bincount(np.unique(self.nearby.note_bars * count + notes["track"]) % count, minlength=count)
        return np.where(bars > 0, np.bincount(notes["track"], minlength=count) / np.maximum(bars, 1), 10)

    @cached_property
    def keys(self) -> dict[int, Key]:
        """By bar. Signatures are often wrong, so the key is found from the notes, anew every few bars.

        Bars with nothing near them keep the key before.
        """
        keys: dict[int, Key] = {}
        key = self.piece.key_at(self.bars.start)
        for first in self.bars[::8]:
            near = self._around(self.original, first, min(first + 8, self.bars.stop))
            if near.pitched.any() and (not keys or first < self.original.note_bars[-1]):
                key = key_of_passage(
                    near, self.piece.key_at(first), self.controls.chords.mode if self.controls.chords else None
                )
            keys |= dict.fromkeys(range(first, first + 8), self.controls.key or key)
        return keys

    def asked_chords(self, bar: int) -> list[Chord]:
        """Those of a given progression, which starts with the gaps. Its numerals count from one key throughout."""
        if not self.controls.chords or bar not in self.bars:
            return []
        chords = self.controls.chords.chords_of(
            bar - self.bars.start, self.keys[self.bars.start], self.piece.meter_at(bar)
        )
        return [chord for chord in chords if chord.offset < self.piece.bars["length"][bar]]

    @cached_property
    def chords(self) -> dict[int, list[Chord]]:
        """By bar, where they are asked for or pitched notes stay. Then the replaced notes help to spell them."""
        first, near = max(0, self.bars.start - NEARBY), self.nearby
        bars = near.bars.copy()
        bars["key"] = [
            self.keys[min(max(first + bar, self.bars.start), self.bars[-1])].number for bar in range(len(bars))
        ]

        # In a gap, what only rings on from before does not settle the harmony.
        spelled = enumerate(find_chords(replace(near, bars=bars)), first)
        staying = self._around(self.piece, self.bars.start, self.bars.stop)
        starts = set(
            zip(
                (first + staying.note_bars[staying.pitched]).tolist(),
                staying.notes["track"][staying.pitched].tolist(),
                strict=True,
            )
        )
        struck = {bar for bar, track in starts if track not in self.cells.get(bar, ())}
        known = {bar: chords for bar, chords in spelled if bar in struck or bar not in self.cells}
        return known | {bar: self.asked_chords(bar) for bar in self.bars if self.controls.chords}

    @cached_property
    def velocities(self) -> dict[int, tuple[int, bool]]:
        """Each track's usual velocity, and whether it has no other. A new track takes the piece's."""
        own = {track: self.played_by(track)["velocity"] for track in self.tracks}
        usual = {
            track: int(np.median(each if len(each) else self.original.notes["velocity"])) for track, each in own.items()
        }
        return {track: (usual[track], len(set(each.tolist())) == 1) for track, each in own.items()}

    @cached_property
    def sequel(self) -> Sequel | None:
        """A line leads to its next note, and a part that plays chords to the register of its next bar."""
        if self.bars.stop == len(self.piece.bars) and not self.is_loop:
            return None

        bar = self.bars.stop % len(self.piece.bars)
        next_bar = self.piece.excerpt(bar, bar + 1)
        following, chords, pitches = next_bar.notes, find_chords(next_bar)[0], {}
        for track in self.tracks:
            if len(own := following[following["track"] == track]):
                own = own[own["start"] == own["start"][0]] if is_line(self.played_by(track)) else own
                pitches[track] = int(own["pitch"].min()), int(own["pitch"].max())
        return Sequel(chords[0].root if chords else None, pitches)


def playing_in(piece: Piece, bars: Collection[int]) -> list[int]:
    """The tracks with a note that starts in these bars."""
    return np.unique(piece.notes["track"][np.isin(piece.note_bars, list(bars))]).tolist()
