"""Writing the header of a `bars` sequence: the controls where there are any, and the model's choices elsewhere."""

from collections import Counter

import numpy as np

from midilm.composing.plan import MOST_CHOSEN_TRACKS, USUAL_BPM, USUAL_METERS, Plan, fit_length
from midilm.composing.scribe import Scribe, Writing
from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key
from midilm.music.piece import DRUMS, Meter
from midilm.text.controls import Controls
from midilm.text.stated_instruments import Ensemble
from midilm.text.stated_meter import MAX_BEATS
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import meter_tokens, track_tokens
from moe_core.midi.messages import MELODIC_CHANNELS

# Within a bar, the harmony is written first. It keeps a style's pattern better than when it follows the melodies.
ROLE_ORDER = ("chords", "bass", "line", "wind", "effect", "drums")

_ALL_METERS = [Meter(beats, unit) for beats in range(1, MAX_BEATS + 1) for unit in v.DENOMINATORS]
_QUIETEST_FLAT_LEVEL = 8

# In logits, for ending the list with one line and nothing under it. Most folk tunes are written down so.
_UNACCOMPANIED = 3.0


def write_header(scribe: Scribe, controls: Controls, free: bool, after: Plan | None = None) -> Writing[Plan]:
    """Everything up to the first bar. A section keeps the dynamics of one that it comes `after`."""
    yield from scribe.put(v.MIDWAY if after else v.OPENING)

    meters = [controls.meter] if controls.meter else _ALL_METERS if free else USUAL_METERS
    options = [meter_tokens(meter) for meter in meters]
    numerator = yield from scribe.choose({first for first, _ in options})
    denominator = yield from scribe.choose(second for first, second in options if first == numerator)
    meter = meters[options.index([numerator, denominator])]

    low, high = controls.tempo or ((v.TEMPOS[0], v.TEMPOS[-1]) if free else USUAL_BPM)
    tempo = yield from scribe.choose(range(v.tempo_token(low), v.tempo_token(high) + 1))
    bpm, bars = fit_length(controls, meter, v.TEMPOS[tempo - v.TEMPO.first])

    # Training spells each key one way, so Gb major is written as F# major here, and as Gb major in the file.
    keys = [Key.on(tonic, minor) for minor in (False, True) for tonic in range(12)]
    keys = [controls.key.transposed(0)] if controls.key else [key for key in keys if controls.mode in (None, key.mode)]
    key = Key.from_number((yield from scribe.choose(v.KEY(key.number) for key in keys)) - v.KEY.first)

    dynamics = [v.FLAT if after.flat else v.EXPRESSIVE] if after else [v.FLAT, v.EXPRESSIVE]
    flat = (yield from scribe.choose(dynamics)) == v.FLAT
    programs = yield from _write_tracks(scribe, controls.ensemble, flat, free)
    return Plan(controls.key or key, meter, bpm, programs, bars, opening=not after, flat=flat)


def _write_tracks(scribe: Scribe, ensemble: Ensemble, flat: bool, free: bool) -> Writing[tuple[int, ...]]:
    programs = sorted(ensemble.programs, key=lambda program: ROLE_ORDER.index(INSTRUMENTS[program].role))
    levels = range(v.VELOCITY(0 if free else _QUIETEST_FLAT_LEVEL), v.VELOCITY.ids.stop)

    for name in track_tokens(programs):
        yield from scribe.put(*name)
        if flat:
            yield from scribe.choose(levels)

    while ensemble.open and len(programs) < (len(MELODIC_CHANNELS) if free else MOST_CHOSEN_TRACKS):
        program = yield from _add_track(scribe, programs, ensemble, free)
        if program is None:
            break
        programs.append(program)
        if flat:
            yield from scribe.choose(levels)
    return tuple(programs)


def _add_track(scribe: Scribe, programs: list[int], ensemble: Ensemble, free: bool) -> Writing[int | None]:
    """The model's next instrument, or None when it has enough."""
    counts = Counter(program for program in programs if program != DRUMS)
    new = [each.program for each in INSTRUMENTS if free or each.role != "effect"]

    scribe.allow([v.PROGRAM(program) for program in new if program not in programs and program not in ensemble.without])
    scribe.allow([v.TWIN(count - 1) for count in counts.values()])
    is_bare = counts.total() == 1 and INSTRUMENTS[min(counts)].role != "chords" and not (free or ensemble.solo)
    scribe.allow(v.BAR, -_UNACCOMPANIED * is_bare if counts or (free and programs) else -np.inf)

    token = scribe.draw()
    if token == v.BAR:
        return None

    yield from scribe.put(token)
    if token in v.TWIN:
        token = yield from scribe.choose(
            v.PROGRAM(each) for each, count in counts.items() if v.TWIN(count - 1) == token
        )
    return token - v.PROGRAM.first
