"""Keeping the rests of a whole ensemble so short that the music does not seem to have stopped."""

from midilm.composing.plan import Plan
from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS

_LONGEST_SECONDS = 4


class Silence:
    """When the pitched parts sound, in steps from this bar's line. The one written last must end a rest that drags."""

    def __init__(self, plan: Plan) -> None:
        self.bar_steps = plan.meter.steps
        self.longest = int(_LONGEST_SECONDS * self.bar_steps / plan.meter.seconds_at(plan.bpm))
        self.last_track = max((track for track, each in enumerate(plan.programs) if each != DRUMS), default=None)
        self.plays_chords = [INSTRUMENTS[program].role == "chords" for program in plan.programs]

        # Starts and ends. A note is `open` until the next of its line, or of its pitch in a chordal part, cuts it.
        self.open: dict[tuple[int, int], tuple[int, int]] = {}
        self.cut: list[tuple[int, int]] = []

        # Rests before this step are settled.
        self.settled = 0

    def heard(self, track: int, offset: int, duration: int, pitch: int) -> None:
        """One pitched note."""
        string = track, pitch * self.plays_chords[track]
        if before := self.open.get(string):
            self.cut.append((before[0], min(before[1], offset)))
        self.open[string] = offset, offset + duration

        if track == self.last_track:
            self.settled = offset + duration

    def deadline(self, track: int) -> int:
        """The step by which the track must play again, or one past this bar."""
        until = self.settled
        if track != self.last_track or until + self.longest >= self.bar_steps:
            return self.bar_steps

        for start, end in sorted([*self.cut, *self.open.values()]):
            if start > until + self.longest:
                break
            until = max(until, end)
        return until + self.longest

    def end_bar(self) -> None:
        line = self.bar_steps
        self.settled = min(0, max([self.settled, *(end for _, end in self.open.values())]) - line)
        self.open = {string: (0, end - line) for string, (_, end) in self.open.items() if end > line}
        self.cut = []
