"""Every file of a folder through the tokens and back, against what mido reads in it.

python packages/dsmr/benchmarks/round_trip.py FOLDER
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from mido import MidiFile, tick2second

from dsmr.notes import PEDAL, Notes, read_notes
from dsmr.tokens.decoding import decode
from dsmr.tokens.encoding import encode
from moe_core.corpus.parallel import map_files
from moe_core.midi.reading import find_midi_files
from moe_core.midi.splicing import with_ticks

Changes = dict[tuple[int, bool], list[float]]


def changes_in(midi: MidiFile) -> Changes:
    """When each key and the pedal go down, and when they come up, counted from the first of these."""
    timeline = sorted((each for track in midi.tracks for each in with_ticks(track)), key=lambda each: each[0])
    moments, down, first = defaultdict(list), Counter(), None
    now, before, tempo = 0.0, 0, 500_000

    for tick, message in timeline:
        now, before = now + tick2second(tick - before, midi.ticks_per_beat, tempo), tick
        if message.type in ("note_on", "note_off"):
            name, is_press = (message.channel, message.note), message.type == "note_on" and message.velocity > 0
        elif message.type == "control_change" and message.control == 64 and (message.value >= 64) != down[0, PEDAL]:
            name, is_press = (0, PEDAL), message.value >= 64
        else:
            tempo = message.tempo if message.type == "set_tempo" else tempo
            continue

        if is_press or down[name]:
            down[name] += 1 if is_press else -1
            first = now if first is None else first
            moments[name[1], is_press].append(now - first)
    return moments


def changes_of(notes: Notes) -> Changes:
    moments = defaultdict(list)
    for start, end, key, *_ in notes.tolist():
        moments[key, True].append(start)
        moments[key, False].append(end)
    return moments


def compare(path: Path) -> tuple[Counter[str], float, float]:
    """Counts, the largest error in seconds, and the largest from the 30th minute on."""
    tokens = encode(read_notes(path)).tolist()
    before, after = changes_in(MidiFile(path, clip=True)), changes_of(decode(tokens))
    counts, worst, worst_late = Counter(tokens=len(tokens), seconds=max(map(max, before.values()))), 0.0, 0.0

    for (key, is_press), moments in before.items():
        old, new = np.array(moments), np.sort(after[key, is_press])[: len(moments)]
        kind = "pedal changes" if key == PEDAL else "presses" if is_press else "releases"
        counts[kind] += len(old)
        counts[f"{kind} lost"] += len(old) - len(new)
        if len(old) > len(new):
            print(f"{path}: {kind} lost", file=sys.stderr)
        else:
            errors = np.abs(old - new)
            counts[f"{kind} more than 10 ms off"] += int((errors > 0.01).sum())
            worst, worst_late = max(worst, errors.max()), max(worst_late, errors[old > 1800].max(initial=0))
    return counts, worst, worst_late


if __name__ == "__main__":
    files = find_midi_files(Path(sys.argv[1]))
    counts, worst, worst_late = zip(*map_files(compare, files, "Comparing"), strict=True)
    print(f"{len(files):,} files, {sum(each['seconds'] > 1800 for each in counts)} of them over 30 minutes")
    for name in sorted(set().union(*counts)):
        print(f"{name}: {sum(each[name] for each in counts):,.0f}")
    print(f"largest error: {1000 * max(worst):.1f} ms; after the 30th minute: {1000 * max(worst_late):.1f} ms")
