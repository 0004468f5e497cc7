"""Put every MIDI file below some folders through describe, prepare, continue and evaluate, and check the notes.

    python benchmarks/every_file.py FOLDER... [--every N]

A file must give as many notes as its messages strike, keep all of those when continued, or give a one-line reason.
A channel mode message or system reset that would cut a new note moves to the start of the new notes: "moved".
Untrained tiny models stand in for the starters, and the compression ratio is of the first 100 notes.
"""

import argparse
import gc
import json
import re
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import mido
import numpy as np

import dsmr
import midilm
from dsmr.data.preparing import ARRAYS as PERFORMANCES
from dsmr.model import loading as dsmr_loading
from dsmr.notes import PEDAL
from midilm.data.preparing import ARRAYS as PIECES
from midilm.judging import cosiatec, scoring
from midilm.judging.captions import Caption
from midilm.model import loading as midilm_loading
from moe_core import InputError
from moe_core.corpus.sources import Entry
from moe_core.midi.controls import NOTE_ENDING_CONTROLS
from moe_core.midi.parts import DRUMS
from moe_core.midi.reading import find_midi_files, read_arrangement, read_messages

RESET_SYSEX = re.compile(rb"\x7e.\x09|\x41.\x42\x12[\x00\x40]\x00\x7f|\x43.\x4c\x00\x00[\x7e\x7f]", re.DOTALL)

Events = Counter[tuple[int, int, frozenset[object]]]


def events_of(midi: mido.MidiFile) -> Events:
    """Every message but the tracks' ends, with its track and tick."""
    return Counter(
        (number, tick, frozenset({**vars(message), "time": 0}.items()))
        for number, track in enumerate(midi.tracks)
        for tick, message in zip(accumulate(each.time for each in track), track, strict=True)
        if message.type != "end_of_track"
    )


def witnessed(path: Path) -> tuple[Events, int, int] | None:
    """A file's events, its notes, and those that are no drums.

    Events and notes are mido's, unless it cannot parse the file. Which notes are drums is the reader's decision.
    """
    try:
        midi = read_messages(path)
        parts = read_arrangement(path).parts
    except InputError:
        return None
    with suppress(Exception):
        if not any(isinstance(message, mido.UnknownMetaMessage) for track in midi.tracks for message in track):
            midi = mido.MidiFile(path, clip=True)
    note_count = sum(message.type == "note_on" and message.velocity > 0 for track in midi.tracks for message in track)
    return events_of(midi), note_count, note_count - sum(len(part.notes) for part in parts if part.program == DRUMS)


def ends_notes(fields: frozenset[object]) -> bool:
    """Return True for a channel mode message, or a GM, GS or XG reset."""
    message = dict(fields)
    return message.get("control") in NOTE_ENDING_CONTROLS or bool(RESET_SYSEX.match(bytes(message.get("data", ()))))


def compare_events(before: Events, after: Events) -> str:
    """Return "right" if all events are kept, "moved" if messages that end notes changed their tick, or else "WRONG"."""
    missing = Counter(fields for _, _, fields in (before - after).elements())
    added = Counter(fields for _, _, fields in (after - before).elements())
    if not missing:
        return "right"
    return "moved" if all(map(ends_notes, missing)) and missing <= added else "WRONG"


def prepared_notes(prepare: Callable[..., object], folders: list[Path]) -> dict[Path, int | None]:
    """The notes that were stored of each file, or None where it was skipped with a reason."""
    found = {}
    for folder in folders:
        with TemporaryDirectory() as scratch:
            report = prepare(folder, Path(scratch, "prepared"))
            found |= dict.fromkeys(folder / name for name in report.skipped)
            records = [json.loads(line) for line in (report.folder / "pieces.jsonl").read_text().splitlines()]
            rows = next(iter(records[0]["spans"]))
            stored = np.fromfile(report.folder / f"{rows}.bin", (PIECES | PERFORMANCES)[rows])
            is_note = stored["key"] != PEDAL if "key" in stored.dtype.names else np.ones(len(stored), bool)
            found |= {folder / each["name"]: int(is_note[slice(*each["spans"][rows])].sum()) for each in records}
    return found


def or_reason(result: object) -> object:
    if result is None or isinstance(result, str):
        raise InputError(result or "it was skipped")
    return result


def main(folders: list[Path], every: int) -> None:
    small = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    composer = midilm.Composer(*midilm_loading.new_pair("tiny", **small))
    pianist = dsmr.Pianist(*dsmr_loading.new_pair("tiny", **small, schedule="0", segment_size=256))
    # Curation merges notes of one key that the pedal makes overlap, so it is off for counting.
    stored = {
        midilm: prepared_notes(partial(midilm.prepare, curation="none"), folders),
        dsmr: prepared_notes(dsmr.prepare, folders),
    }
    cosiatec.MOST_POINTS = 100
    gc.freeze()
    gc.set_threshold(100_000)

    def describe(path: Path) -> object:
        row = midilm.describing._describe_entry(0, Entry(path, path.name))
        return or_reason(row.get("error", row.get("notes")))

    # Each gives a count of notes, or the events of a file, and names which of the witness's that must be.
    checks = {
        "midilm describe": (describe, 1),
        "midilm prepare": (lambda path: or_reason(stored[midilm][path]), 1),
        "midilm continue": (lambda path: events_of(composer.continue_(path, 1, density="1", seed=0).to_midi()), 0),
        "midilm evaluate": (lambda path: len(or_reason(scoring._score((Caption(1, ""), path))).piece.notes), 1),
        "dsmr prepare": (lambda path: or_reason(stored[dsmr][path]), 1),
        "dsmr continue": (lambda path: events_of(pianist.continue_(path, 1, seed=0).to_midi()), 0),
        "dsmr evaluate": (lambda path: pianist.evaluate(path).notes, 2),
    }
    paths = [path for folder in folders for path in find_midi_files(folder)[::every]]
    outcomes, slowest = Counter[tuple[str, str]](), 0.0

    for number, path in enumerate(paths, 1):
        truth = witnessed(path)
        for name, (check, fact) in checks.items():
            start = time.process_time()
            try:
                result = check(path)
                if truth and not fact:
                    outcome = compare_events(truth[0], result)
                else:
                    outcome = "right" if truth and result == truth[fact] else "WRONG"
            except InputError as reason:
                outcome = "refused" if "\n" not in str(reason) else "WRONG"
                print(name, path, reason)
            except Exception:
                outcome = "CRASH"
                traceback.print_exc()
            outcomes[name, outcome] += 1
            slowest = max(slowest, time.process_time() - start)
            if outcome.isupper():
                print(outcome, name, path, flush=True)

        if number % 500 == 0 or number == len(paths):
            print(f"{number:,} files; slowest {slowest:.1f} s;", dict(sorted(outcomes.items())), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only each N-th file")
    main(**vars(parser.parse_args()))
