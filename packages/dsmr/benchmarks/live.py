"""Live play against real performances: how soon it answers, and how well it listens. Run it on an idle machine.

python packages/dsmr/benchmarks/live.py FILE... [--parts respond,accompany,clashes] [--shape paper] [--turns 100]

The paper's shape has no trained weights. It reads every token, at its full cost, while the starter chooses them.
"""

import argparse
import resource
import time
from collections import deque
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from mido import Message
from speed import fill, random_model

import dsmr
from dsmr.live.accompanying import Accompanist
from dsmr.live.context import Context
from dsmr.live.part import Part
from dsmr.live.ports import Nowhere
from dsmr.live.responding import Responder
from dsmr.live.session import LATE_SECONDS, Session, Wiring
from dsmr.notes import PEDAL, Notes, keys_of, notes_of_score, read_notes
from dsmr.performance import messages_of
from dsmr.playing.sampling import PianoSampler
from dsmr.tokens.encoding import encode
from dsmr.tokens.vocabulary import BOS
from moe_core.midi.splicing import Timed

PHRASE_SECONDS, REPLY_SECONDS, PAUSE_SECONDS = 2.0, 1.0, 0.3
TURN_CONTROL = 67
MIDDLE_C = 60

# Semitones and major sevenths, in any octave.
CLASHES = (1, 11)


class Shadowed(Context):
    """The starter's context, whose every move a large model with a full memory makes too."""

    def __init__(self, model: dsmr.DsmrForCausalLM, tokens: list[int], large: dsmr.DsmrForCausalLM) -> None:
        super().__init__(model, tokens)
        self.shadow, self.skipped = Context(large, tokens[-1:]), len(tokens) - 1
        fill(self.shadow.memory)

    @property
    def is_behind(self) -> bool:
        self.shadow.tokens += self.tokens[self.skipped + len(self.shadow.tokens) :]
        return self.shadow.is_behind

    def read_on(self) -> None:
        self.shadow.read_on()
        while not self.shadow.is_behind and super().is_behind:
            super().read_on()

    def truncate(self, length: int) -> None:
        super().truncate(length)
        self.shadow.truncate(length - self.skipped)


class SkippingClock:
    """Real time, but without the waiting."""

    skipped = 0.0

    def perf_counter(self) -> float:
        return time.perf_counter() + self.skipped

    def sleep(self, seconds: float) -> None:
        self.skipped += seconds


class Script:
    """A player who plays each passage once the model has fallen silent."""

    def __init__(self, passages: list[list[Timed]], partner: Responder | Accompanist) -> None:
        self.passages, self.partner = deque(passages), partner
        self.waiting: deque[Timed] = deque()

    @property
    def is_finished(self) -> bool:
        return not self.passages and not self.waiting and self.partner.is_idle

    def receive(self, now: float) -> Iterator[Timed]:
        if not self.waiting and self.passages and self.partner.is_idle:
            self.waiting += [(now + second, message) for second, message in self.passages.popleft()]
        while self.waiting and self.waiting[0][0] <= now:
            yield self.waiting.popleft()


def excerpt(notes: Notes, share: float, seconds: float) -> Notes:
    """What is played in so many seconds from the note that lies at `share` of the piece."""
    start = keys_of(notes)["start"][int(share * len(keys_of(notes)))]
    notes = notes[(notes["start"] >= start) & (notes["start"] < start + seconds - 0.01)]
    notes["start"] -= start
    notes["end"] = (notes["end"] - start).clip(max=seconds)
    return notes


def new_part(model: dsmr.DsmrForCausalLM, tokens: list[int], large: dsmr.DsmrForCausalLM | None, seed: int = 0) -> Part:
    context = Context(model, tokens) if large is None else Shadowed(model, tokens, large)
    return Part(context, PianoSampler(seed))


def filling_tokens(model: dsmr.DsmrForCausalLM, pieces: list[Notes]) -> list[int]:
    tokens = encode(pieces[0])[:-1].tolist()
    for piece in cycle(pieces[::-1]):
        if len(tokens) > max(model.config.horizons) + model.config.segment_size:
            break
        tokens += encode(piece)[1:-1].tolist()
    return tokens


def lateness(delays: list[float]) -> str:
    late = sum(delay > LATE_SECONDS for delay in delays)
    return f"{late} of {len(delays)} notes late; the latest by {1000 * max(delays, default=0):.0f} ms"


def respond(model: dsmr.DsmrForCausalLM, large: dsmr.DsmrForCausalLM | None, pieces: list[Notes], turns: int) -> None:
    """On the real clock. Turns end by the pedal, on the phrase's last instant, and by a pause, alternately."""
    pedal = [(PHRASE_SECONDS, Message("control_change", control=TURN_CONTROL, value=value)) for value in (127, 0)]
    phrases = [excerpt(pieces[turn % len(pieces)], (turn + 0.5) / turns, PHRASE_SECONDS) for turn in range(turns)]
    passages = [messages_of(phrase, 0) + pedal * (turn % 2) for turn, phrase in enumerate(phrases)]

    partner = Responder(new_part(model, filling_tokens(model, pieces), large), PAUSE_SECONDS, REPLY_SECONDS)
    session = Session(partner, Wiring(Script(passages, partner), Nowhere(), time, turn_control=TURN_CONTROL))
    session.run()

    median, rare, worst = 1000 * np.percentile(partner.latencies, [50, 99, 100])
    print(f"respond: {len(partner.latencies)} answers; first note after {median:.1f} ms (median), ", end="")
    print(f"{rare:.1f} ms (99th percentile), {worst:.1f} ms (worst); {lateness(session.delays)}", flush=True)


def accompaniment(part: Part, upper: Notes, clock: SkippingClock) -> tuple[Notes, list[float]]:
    partner = Accompanist(part)
    session = Session(partner, Wiring(Script([messages_of(upper, 0)], partner), Nowhere(), clock))
    session.run()

    score = session.recording().to_score()
    score.tracks = [track for track in score.tracks if track.name == "dsmr" and len(track.notes)]
    return keys_of(notes_of_score(score)) if score.tracks else upper[:0], session.delays


def clashing(upper: Notes, lower: Notes) -> tuple[float, float]:
    """For how long pairs of an upper and a lower key clash, and for how long such pairs are down at all."""
    upper = keys_of(upper)[:, None]
    together = (np.minimum(upper["end"], lower["end"]) - np.maximum(upper["start"], lower["start"])).clip(min=0)
    return together[np.isin((upper["key"].astype(int) - lower["key"]) % 12, CLASHES)].sum(), together.sum()


def clashes(model: dsmr.DsmrForCausalLM, pieces: list[Notes], seconds: float) -> None:
    """The model hears the keys from middle C up, and the pedal. A deaf run hears another passage instead."""
    clock, runs = SkippingClock(), []
    for seed, piece in enumerate(pieces):
        passages = [excerpt(piece, share, seconds) for share in (0, 0.4)]
        uppers = [passage[passage["key"] >= MIDDLE_C] for passage in passages]
        if all((upper["key"] != PEDAL).sum() > seconds for upper in uppers):
            for upper in uppers:
                upper["end"] -= upper["start"][0]
                upper["start"] -= upper["start"][0]
            lowers = [accompaniment(new_part(model, [BOS], None, seed), upper, clock)[0] for upper in uppers]
            runs.append((passages, uppers, lowers))

    scores = {
        "hearing the player": [[clashing(u, each) for u, each in zip(ups, lows, strict=True)] for _, ups, lows in runs],
        "deaf: hearing another passage of the piece": [
            [clashing(u, each) for u, each in zip(ups, lows[::-1], strict=True)] for _, ups, lows in runs
        ],
        "deaf: hearing another piece": [
            [clashing(u, each) for u, each in zip(ups, runs[index - 1][2], strict=True)]
            for index, (_, ups, _) in enumerate(runs)
        ],
        "the pianist's own lower keys": [
            [clashing(each[each["key"] >= MIDDLE_C], each[each["key"] < MIDDLE_C]) for each in passages]
            for passages, _, _ in runs
        ],
    }
    print(f"\n| {2 * len(runs)} passages of {len(runs)} pieces | clashing | 95% interval |\n|---|---|---|")
    for name, pairs in scores.items():
        totals = np.sum(pairs, axis=1)
        resampled = totals[np.random.default_rng(0).integers(len(runs), size=(2000, len(runs)))].sum(1)
        low, high = np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
        print(f"| {name} | {totals[:, 0].sum() / totals[:, 1].sum():.1%} | {low:.1%} to {high:.1%} |")

    own = sum(len(lower) for _, _, lowers in runs for lower in lowers)
    real = sum((passage["key"] < MIDDLE_C).sum() for passages, _, _ in runs for passage in passages)
    print(f"The model played {own} notes where the pianists played {real}.")


def accompany(model: dsmr.DsmrForCausalLM, large: dsmr.DsmrForCausalLM | None, pieces: list[Notes], turns: int) -> None:
    """On the real clock, with the memory full: five seconds of the upper register for every five turns."""
    passages = [excerpt(pieces[turn % len(pieces)], (turn + 0.5) / turns, 5) for turn in range(0, turns, 5)]
    messages = [
        (5.01 * index + second, message)
        for index, passage in enumerate(passages)
        for second, message in messages_of(passage[passage["key"] >= MIDDLE_C], 0)
    ]

    partner = Accompanist(new_part(model, filling_tokens(model, pieces), large))
    session = Session(partner, Wiring(Script([messages], partner), Nowhere(), time))
    session.run()
    print(f"accompany: {5 * len(passages)} s; {lateness(session.delays)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--parts", default="respond,accompany,clashes")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--shape", help="a preset whose cost is added")
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()

    pieces, model = [read_notes(path) for path in options.files], dsmr.load(options.model, "cpu").model
    large = random_model(options.shape, "cpu", model.dtype).eval() if options.shape else None
    for name, timed in {"respond": respond, "accompany": accompany}.items():
        if name in options.parts:
            timed(model, large, pieces, options.turns)
    if "clashes" in options.parts:
        clashes(model, pieces, options.seconds)
    print(f"Peak memory of the process: {1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
