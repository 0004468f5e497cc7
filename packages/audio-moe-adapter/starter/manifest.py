"""Write the table that the starter trains on, and the recordings that are made for it.

python packages/audio-moe-adapter/starter/manifest.py CORPUS FOLDER [SOUNDFONT ...]

It keeps the commercially usable rows. Sentences become the class "speech" and whole pieces the class "music": two
hours of speech cannot teach a frozen language model to transcribe, and without these classes every voice would be
taken for a digit. The Tux Paint sounds have one clip a class, and are left out. Faint noise is generated for the
class "silence".

The corpus's clips are short and trimmed, and people's are not. So rows of `stage` 2 put a training clip into a
long silence, or join several of one class.

The corpus has one or two of each instrument, and few notes of some. So rows of `stage` 3 transpose its training
notes, string them into phrases, and add the soundfonts' instruments. The other classes, but for silence, get other
takes too, or a room's echo would mark a clip as an instrument.
"""

import csv
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from playing import INSTRUMENTS, play
from varying import compressed, in_some_room, phrase, released, transposed

from audio_moe_adapter.data.augmenting import augment
from audio_moe_adapter.sound import SAMPLE_RATE, Samples, read_audio

Row = dict[str, Any]

# So that the two broad classes take little from the digits and the instruments.
BROAD_WEIGHT = 0.7
LONGEST_SPEECH_SECONDS = 4.5
SILENCES = 30

# By domain.
IN_SILENCE = {"speech": 110, "sound": 40, "music": 50}
JOINED = {"speech": 45, "sound": 20, "music": 15}
STRETCHED_WEIGHT = 3

# Every note is transposed, and each instrument gets some more, which counts most for those with few notes.
TRANSPOSED_PER_NOTE = 3
TRANSPOSED_PER_INSTRUMENT = 24
PHRASES_PER_INSTRUMENT = 24
PLAYED_PER_SOUNDFONT = 64
AUGMENTED_SHARE = 0.5
OTHER_TAKES = {"speech": 1, "sound": 3, "music": 2}
VARIED_WEIGHT = 0.7


def write_wav(path: Path, samples: Samples) -> str:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(samples.round().clip(-32_767, 32_767).astype("<i2").tobytes())
    return path.name


def samples_of(row: Row) -> Samples:
    return 32_767 * read_audio(row["file"], 60 * SAMPLE_RATE, "")


def corpus_rows(corpus: Path) -> list[Row]:
    rows = []
    for row in csv.DictReader((corpus / "metadata.csv").read_text("utf-8").splitlines()):
        if row["commercial"] == "yes" and row["source"] != "tuxpaint":
            label = row["label"] or row["domain"]
            text = row["text"] if row["label"] else "speech" * (label == "speech")
            weight = 1 if row["label"] else BROAD_WEIGHT
            rows.append(row | {"file": corpus / row["file_name"], "label": label, "text": text, "weight": weight})
    return rows


def silence(folder: Path, number: int) -> Row:
    """From digital silence to the hiss of a quiet room."""
    rng = np.random.default_rng(number)
    noise = np.convolve(rng.standard_normal(int(rng.integers(8000, 64_000))), np.ones(rng.integers(1, 20)), "same")
    name = write_wav(folder / f"silence-{number}.wav", noise / noise.std() * 10 ** rng.uniform(-1.5, 1.3))
    return {"file": name, "domain": "sound", "label": "silence", "text": "silence", "split": "train", "weight": 0.4}


def stretched(folder: Path, rows: list[Row], domain: str, rng: np.random.Generator) -> list[Row]:
    rows = [row for row in rows if row["domain"] == domain and row["split"] == "train"]
    short = [row for row in rows if float(row["seconds"]) <= 6]
    made = []
    for row in (short[index] for index in rng.choice(len(short), IN_SILENCE[domain], replace=False)):
        pause = int(rng.uniform(1, 6) * SAMPLE_RATE)
        before = int(pause * rng.choice([0, rng.random()]))
        made.append((row, np.pad(samples_of(row), (before, pause - before))))

    long = [row for row in rows if domain == "sound" or row["label"] == domain]
    for row in (long[index] for index in rng.choice(len(long), JOINED[domain], replace=False)):
        alike = [each for each in long if each["label"] == row["label"]]
        clips = [samples_of(alike[index]) for index in rng.choice(len(alike), 10)]
        made.append((row, np.concatenate(clips)[: int(rng.uniform(8, 28) * SAMPLE_RATE)]))

    marks = {"weight": STRETCHED_WEIGHT, "stage": 2}
    return [row | marks | {"file": write_wav(folder / f"{domain}-{n}.wav", each)} for n, (row, each) in enumerate(made)]


def varied(folder: Path, rows: list[Row], soundfonts: list[Path], rng: np.random.Generator) -> list[Row]:
    rows = [row for row in rows if row["split"] == "train"]
    instruments = {row["label"] for row in rows if row["domain"] == "music"} - {"music"}
    others = [row for row in rows if row["label"] not in instruments]
    made = [(row, augment(samples_of(row), rng)) for row in others for _ in range(OTHER_TAKES[row["domain"]])]

    for instrument in sorted(instruments):
        notes = [samples_of(row) for row in rows if row["label"] == instrument]
        chosen = notes * TRANSPOSED_PER_NOTE + [notes[n] for n in rng.choice(len(notes), TRANSPOSED_PER_INSTRUMENT)]
        clips = [released(transposed(note, rng), rng) for note in chosen]
        clips += [phrase(notes, rng) for _ in range(PHRASES_PER_INSTRUMENT)]
        if instrument in INSTRUMENTS:
            played = [clip for each in soundfonts for clip in play(each, instrument, PLAYED_PER_SOUNDFONT, rng)]
            clips += [compressed(clip, rng) for clip in played]
        clips = [augment(clip, rng) if rng.random() < AUGMENTED_SHARE else clip for clip in clips]
        made += [({"domain": "music", "label": instrument, "split": "train"}, clip) for clip in clips]

    table = []
    for number, (row, dry) in enumerate(made):
        clip = in_some_room(dry, rng)
        name = write_wav(folder / f"varied-{number}.wav", clip * (32_767 / np.abs(clip).max()))
        table.append(row | {"file": name, "weight": VARIED_WEIGHT, "stage": 3})
    return table


if __name__ == "__main__":
    corpus, folder, *soundfonts = (Path(name).resolve() for name in sys.argv[1:])
    folder.mkdir()
    listed = corpus_rows(corpus)

    table = [row for row in listed if row["domain"] != "speech" or float(row["seconds"]) <= LONGEST_SPEECH_SECONDS]
    more = varied(folder, table, soundfonts, np.random.default_rng(0))
    table += [silence(folder, number) for number in range(SILENCES)]
    table += [row for domain in JOINED for row in stretched(folder, listed, domain, np.random.default_rng(0))]

    with (folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
        columns = ["file", "domain", "label", "text", "group", "split", "weight", "stage"]
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows({"stage": 1} | row for row in table + more)
