"""How edits hold on real files, judged with mido alone.

python packages/midilm/benchmarks/editing.py CHECK CORPUS... --model M [--split test] [--files 200]

Each CORPUS is a folder with a metadata.csv that has `file_name` and `split`, and they give files in turn. CHECK is:

- unchanged: whether any event outside an edit changes, for all three edits.
- clashes: how often an added track clashes, against the real one that it replaces and one written without seeing.
- chords: how much of an accompaniment is on the tones of given chords.
- seams: how far a rewritten line jumps into the bar after it, against the real one and one that cannot know.
- speed: the time to redo four bars through the studio's HTTP API.
"""

import argparse
import csv
import json
import sys
import time
from collections import Counter, defaultdict
from io import BytesIO
from itertools import chain, zip_longest
from pathlib import Path
from random import Random
from threading import Thread
from typing import Any
from urllib.request import Request, urlopen

import mido
import numpy as np

import midilm

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from witness import bar_ticks, changes_outside, notes_of, timed

# Each progression, with every chord's pitch classes spelled out.
PROGRESSIONS = {
    "Am F C G": [(9, 0, 4), (5, 9, 0), (0, 4, 7), (7, 11, 2)],
    "Dm7 G7 Cmaj7 A7": [(2, 5, 9, 0), (7, 11, 2, 5), (0, 4, 7, 11), (9, 1, 4, 7)],
    "Bbmaj7 Gm C/E F#dim": [(10, 2, 5, 9), (7, 10, 2), (0, 4, 7), (6, 9, 0)],
    "E B/D# C#m Asus2": [(4, 8, 11), (11, 3, 6), (1, 4, 8), (9, 11, 4)],
}


def files_of(corpora: list[Path], split: str) -> list[Path]:
    listed = []
    for corpus in corpora:
        rows = csv.DictReader((corpus / "metadata.csv").read_text("utf-8").splitlines())
        listed.append([corpus / row["file_name"] for row in rows if row["split"] == split])
        Random(0).shuffle(listed[-1])
    return [path for path in chain(*zip_longest(*listed)) if path]


def reopened(song: midilm.Song) -> mido.MidiFile:
    return mido.MidiFile(file=BytesIO(song.to_bytes()))


def four_bars(song: midilm.Song, rng: Random) -> tuple[int, int]:
    count = len(song.piece.bars)
    first = rng.randint(1, max(1, count - 3))
    return first, min(count, first + 3)


def unchanged(composer: midilm.Composer, path: Path, rng: Random, results: dict[str, list[Any]]) -> None:
    song, before = midilm.read(path), mido.MidiFile(path, clip=True)
    (first, last), count = four_bars(song, rng), len(song.piece.bars)
    lines, part = bar_ticks(before, count + 4), rng.choice(song.document.parts)
    span = lines[first - 1], lines[last]

    edits = {
        "infill, all tracks": (lambda: composer.infill(song, (first, last), seed=1), span, None),
        "infill, one track": (
            lambda: composer.infill(song, (first, last), track=part.name, seed=1),
            span,
            (part.track, part.channel),
        ),
        "continue": (lambda: composer.continue_(song, 4, seed=1), (lines[count], np.inf), None),
        "accompany": (lambda: composer.accompany(song, "bass", bars=(first, last), seed=1), (0, 0), None),
    }
    for name, (edit, ticks, only) in edits.items():
        try:
            after = reopened(edit())
        except midilm.InputError as error:
            results[f"{name}: refused"].append(str(error))
            continue
        results[f"{name}: files with a change outside"].append(bool(changes_outside(before, after, *ticks, only)))
        results[f"{name}: files with new notes"].append(bool(set(notes_of(after)) - set(notes_of(before))))


def clash_share(own: list[Any], others: list[Any]) -> float:
    """Of the notes' time, how much has another note a semitone away, in any octave."""
    sounding = np.zeros((12, max(note.end for note in [*own, *others]) + 1), bool)
    for note in others:
        sounding[note.pitch % 12, note.start : note.end] = True
    clashing = sum(
        (sounding[(n.pitch + 1) % 12, n.start : n.end] | sounding[(n.pitch - 1) % 12, n.start : n.end]).sum()
        for n in own
    )
    return clashing / max(1, sum(note.end - note.start for note in own))


def clashes(composer: midilm.Composer, path: Path, rng: Random, results: dict[str, list[Any]]) -> None:
    """One pitched track is taken out and added again. The blind one has its key, metre and tempo, and no notes."""
    song, midi = midilm.read(path), mido.MidiFile(path, clip=True)
    pitched = [part for part in song.document.parts if part.channel != 9]
    if len(pitched) < 2 or len(song.piece.bars) < 8 or len(set(song.piece.bars["length"][1:].tolist())) > 1:
        return

    first = rng.randint(2, max(2, len(song.piece.bars) - 15))
    last, part = min(first + 15, len(song.piece.bars)), rng.choice(pitched)
    start, end = np.array(bar_ticks(midi, last))[[first - 1, last]]

    def within(file: mido.MidiFile) -> list[Any]:
        return [note for note in notes_of(file) if start <= note.start < end and note.channel != 9]

    real = [note for note in within(midi) if (note.track, note.channel) == (part.track, part.channel)]
    given = [note for note in within(midi) if (note.track, note.channel) != (part.track, part.channel)]
    if min(len(real), len(given)) < 16:
        return

    track = midi.tracks[part.track]
    for index, message in enumerate(track):
        if getattr(message, "channel", None) == part.channel:
            track[index] = mido.MetaMessage("text", time=message.time)
    last = min(last, len(midilm.read(midi).piece.bars))
    added = reopened(composer.accompany(midi, part.instrument, bars=(first, last), seed=1))

    facts = next(midilm.describe(path))
    alone = composer.generate(
        part.instrument,
        instruments=part.instrument,
        key=facts["key"],
        meter=str(song.piece.meter_at(first)),
        bars=last - first + 1,
        seed=1,
    )
    scale = midi.ticks_per_beat / alone.to_midi().ticks_per_beat
    blind = [
        n._replace(start=start + int(n.start * scale), end=start + int(n.end * scale))
        for n in notes_of(reopened(alone))
    ]

    new = [note for note in within(added) if note.track == len(midi.tracks)]
    for name, notes in {"real": real, "added": new, "blind": blind}.items():
        results[f"clashes, {name}"].append(clash_share(notes, given))
        results[f"notes a bar, {name}"].append(len(notes) / (last - first + 1))


def chords(composer: midilm.Composer, path: Path, rng: Random, results: dict[str, list[Any]]) -> None:
    """A new piece for the file's own caption, with and without the chords. The highest track is its melody."""
    text, facts = rng.choice(list(PROGRESSIONS)), next(midilm.describe(path))
    instruments = [name for name in facts["instruments"] if name != "drums"][:4] or ["piano"]
    key = midilm.read_controls("music", chords=text).key

    for label, given in {"with chords": text, "without": None}.items():
        song = composer.generate(facts["caption"], instruments=instruments, key=str(key), bars=8, chords=given, seed=1)
        midi = reopened(song)
        lines, by_track = bar_ticks(midi, 8), defaultdict(list)
        for note in notes_of(midi):
            by_track[note.track].append(note)
        melody = max(by_track, key=lambda track: np.mean([note.pitch for note in by_track[track]]))

        times = Counter[tuple[bool, bool]]()
        for note, bar in ((note, bar) for note in notes_of(midi) for bar in range(8)):
            is_melody = note.track == melody and len(by_track) > 1
            is_on = note.pitch % 12 in PROGRESSIONS[text][bar % 4]
            times[is_melody, is_on] += max(0, min(note.end, lines[bar + 1]) - max(note.start, lines[bar]))
        results[f"accompaniment on chord tones, {label}"].append(
            times[False, True] / (times[False, True] + times[False, False])
        )
        results[f"all tracks on chord tones, {label}"].append((times[False, True] + times[True, True]) / times.total())


def seams(composer: midilm.Composer, path: Path, rng: Random, results: dict[str, list[Any]]) -> None:
    """Four bars of one melodic line. The blind version is written with the line's next two bars taken out."""
    song, midi = midilm.read(path), mido.MidiFile(path, clip=True)
    (first, last), part = four_bars(song, rng), rng.choice(song.document.parts)
    lines = bar_ticks(midi, last + 2)

    def line_of(file: mido.MidiFile, bar: int, count: int) -> list[Any]:
        own = (note for note in notes_of(file) if (note.track, note.channel) == (part.track, part.channel))
        return [note for note in own if lines[bar - 1] <= note.start < lines[bar - 1 + count]]

    whole, following = line_of(midi, first, 5), line_of(midi, last + 1, 1)
    if part.channel == 9 or not following or not line_of(midi, last, 1) or len({n.start for n in whole}) < len(whole):
        return

    cut = reopened(song)
    for index, (tick, message) in enumerate(timed(cut.tracks[part.track])):
        if message.type == "note_on" and message.channel == part.channel and lines[last] <= tick < lines[last + 2]:
            cut.tracks[part.track][index] = message.copy(velocity=0)

    rewritten, blind = (reopened(composer.infill(each, (first, last), track=part.name, seed=1)) for each in (song, cut))
    for name, file in {"real": midi, "rewritten": rewritten, "blind": blind}.items():
        results[f"semitones, {name}"].append(float(abs(line_of(file, first, 4)[-1].pitch - following[0].pitch)))


def start_studio(composer: midilm.Composer) -> str:
    from midilm.studio.server import studio_app
    from moe_core.pages.serving import listen, serve

    listening = listen(0, 0)
    Thread(target=serve, args=[studio_app(composer), listening, False], daemon=True).start()
    return f"http://127.0.0.1:{listening.getsockname()[1]}/api"


def speed(address: str, path: Path, rng: Random, results: dict[str, list[Any]]) -> None:
    def post(route: str, body: bytes) -> Any:
        return json.load(urlopen(Request(address + route, body, {"Content-Type": "application/json"})))

    song = midilm.read(path)
    name, (first, last) = post("/songs", path.read_bytes())["id"], four_bars(song, rng)
    for tracks, track in {"one track": rng.choice(list(song.tracks)), "all tracks": None}.items():
        for takes, prompt in ((1, ""), (1, "calm and flowing"), (8, ""), (8, "calm and flowing")):
            started = time.perf_counter()
            asked = {"bars": f"{first}-{last}", "track": track, "takes": takes, "prompt": prompt, "seed": 1}
            post(f"/songs/{name}/infill", json.dumps(asked).encode())
            results[f"seconds, {tracks}, {takes} at once{', with a prompt' * bool(prompt)}"].append(
                time.perf_counter() - started
            )


if __name__ == "__main__":
    checks = {each.__name__: each for each in (unchanged, clashes, chords, seams, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--files", type=int, default=200)
    options = parser.parse_args()

    composer = midilm.load(options.model)
    subject: Any = start_studio(composer) if options.check == "speed" else composer
    measured: dict[str, list[Any]] = defaultdict(list)
    for number, file in enumerate(files_of(options.corpora, options.split)):
        if max(map(len, measured.values()), default=0) >= options.files:
            break
        try:
            checks[options.check](subject, file, Random(number), measured)
        except midilm.InputError as reason:
            measured["refused"].append(str(reason))
        except (mido.KeySignatureError, EOFError, OSError):
            measured["left out"].append("mido cannot read it")

    for title, values in measured.items():
        if isinstance(values[0], str):
            print(f"{title}: {dict(Counter(values))}")
        elif isinstance(values[0], bool):
            print(f"{title}: {sum(values)} of {len(values)}")
        else:
            least, median, high, most = np.percentile(values, [0, 50, 95, 100])
            mean = f"{np.mean(values):.3f} ± {np.std(values) / len(values) ** 0.5:.3f}"
            spread = f"least {least:.3f}, median {median:.3f}, 95% {high:.3f}, most {most:.3f}"
            print(f"{title}: mean {mean}, {spread} ({len(values)} files)")
