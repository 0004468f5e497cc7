"""Whether songs have what their prompts state, measured from the files alone with mido and music21.

Each line of PROMPTS is a JSON object with `text` and what that states: key, mode, tempo, tempo_range, meter, bars,
seconds, instruments, without. The splits have different seeds.
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import mido
import music21
from generate import FIRST_SEEDS, parse_option
from rates import format_rate

import midilm

# General MIDI's families. Any other name is looked up in music21.
FAMILIES = {"piano": range(6), "organ": range(16, 21), "guitar": range(24, 32), "bass": [*range(32, 40), 43]}
FAMILIES |= {"strings": range(40, 52), "brass": range(56, 64), "sax": range(64, 68), "saxophone": range(64, 68)}
FAMILIES |= {"synth": range(80, 104), "choir": range(52, 55), "voice": range(52, 55), "drums": [128], "horn": [60]}
FAMILIES |= {"french horn": [60], "music box": [10], "electric piano": [4, 5]}

Part = tuple[int, list[tuple[int, int, int]]]  # a program, and each note's start, end and pitch


def get_programs(name: str) -> list[int]:
    return list(FAMILIES.get(name) or [music21.instrument.fromString(name).midiProgram])


def read_parts(file: mido.MidiFile) -> Iterator[Part]:
    for track in file.tracks:
        now, program, starts, notes = 0, 0, {}, []
        for message in track:
            now += message.time
            if message.type == "program_change":
                program = 128 if message.channel == 9 else message.program
            elif message.type == "note_on":
                starts[message.note] = now
            elif message.type == "note_off":
                notes.append((starts.pop(message.note), now, message.note))
        if notes:
            yield program, sorted(notes)


def check_song(data: bytes, stated: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    file = mido.MidiFile(file=BytesIO(data))
    meta = {message.type: message for message in file.tracks[0]}
    bpm, signature = mido.tempo2bpm(meta["set_tempo"].tempo), meta["time_signature"]
    bar = 4 * file.ticks_per_beat * signature.numerator // signature.denominator

    parts = list(read_parts(file))
    bars = math.ceil(max(note[1] for _, notes in parts for note in notes) / bar)

    if "tempo" in stated or "tempo_range" in stated:
        low, high = stated.get("tempo_range") or [stated["tempo"]] * 2
        yield "tempo", low - 0.01 <= bpm <= high + 0.01
    if "meter" in stated:
        yield "metre", f"{signature.numerator}/{signature.denominator}" == stated["meter"]
    if "bars" in stated:
        yield "bar count", bars == stated["bars"]
    if "seconds" in stated:
        yield "seconds, to half a bar", abs(file.length - stated["seconds"]) <= file.length / bars / 2 + 0.01

    if "instruments" in stated:
        families = [get_programs(name) for name in stated["instruments"]]
        active = [program for program, notes in parts if len({note[0] // bar for note in notes}) >= bars / 2]
        programs = {program for program, _ in parts}
        yield "each instrument plays", all(programs.intersection(family) for family in families)
        yield "each instrument plays in half the bars", all(set(family) & set(active) for family in families)
        yield "no other instrument", all(any(program in family for family in families) for program, _ in parts)
    for name in stated.get("without", []):
        yield "ruled-out instrument is absent", all(program not in get_programs(name) for program, _ in parts)

    if "key" in stated or "mode" in stated:
        estimated_key = music21.converter.parseData(data, format="midi").analyze("key")
        tonic, _, mode = stated.get("key", f" {stated.get('mode')}").partition(" ")
        same_tonic = (
            not tonic
            or music21.pitch.Pitch(tonic[0] + tonic[1:].replace("b", "-")).pitchClass == estimated_key.tonic.pitchClass
        )
        yield "key by music21" if tonic else "mode by music21", same_tonic and estimated_key.mode == mode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", choices=list(FIRST_SEEDS), required=True)
    parser.add_argument("--seeds", type=int, default=5, help="songs for each prompt")
    parser.add_argument("--free", action="store_true")
    parser.add_argument("--set", type=parse_option, action="append", default=[], help="such as guidance=1.5")
    arguments = parser.parse_args()

    lines = [json.loads(line) for line in arguments.prompts.read_text("utf-8").splitlines()]
    prompts = [line["text"] for line in lines]
    composer = midilm.load(arguments.model)
    results = defaultdict(list)
    first_seed = FIRST_SEEDS[arguments.split]
    for seed in range(first_seed, first_seed + arguments.seeds):
        songs = composer.generate(prompts, seed=seed, free=arguments.free, **dict(arguments.set))
        for line, song in zip(lines, songs, strict=True):
            for check, passed in check_song(song.to_bytes(), line):
                results[check].append(passed)
                if not passed and not arguments.free:
                    print(f"missed: {check}, seed {seed}: {line['text']}")

    for check, outcomes in results.items():
        print(f"{check}: {format_rate(outcomes)}")


if __name__ == "__main__":
    main()
