"""Every command in the manual's shell examples, page by page, in a folder with the files that they name."""

import json
import os
import re
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
from mido import MetaMessage, MidiFile
from recitals import write_recital
from test_manual import PAGES, blocks
from tones import sound, write_classes, write_encoded, write_wav
from tunes import write_midi, write_tune

from moe_core.midi.rendering import soundfont_path

PROGRAMS = {"midilm": "midilm_cli", "dsmr": "dsmr_cli", "audio-moe": "audio_moe_adapter_cli"}

# The last of two flags wins, so these make the work small.
SHORTENED = {
    r" train .*--resume": "--steps 2",
    r" train ": "--steps 1 --set batch_size=2 --set validation_examples=1",
    r"midilm evaluate (?!--midi)": "--seeds 1 --limit 2 --bars 2",
    r"midilm analyze": "--pieces 2",
    r"dsmr (generate|continue)": "--seconds 2",
    r"audio-moe analyze": "--rounds 2 --batch-size 1",
    r"audio-moe evaluate": "--max-new-tokens 2",
}

# These wait for a person, need the Hub or a paper's scale, or stand for many runs. Only their flags are checked here.
NOT_RUN = r" (live|studio|demo|listen|compare|convert|push) |--preset (paper|starter)|--split test"
NOT_RUN += r"|owner/|amaai-lab/| [A-Z_]{4,}\b"

# These run on the starter, for speed. test_manual.py runs the README's command on the default model.
USES_MIDILM_MODEL = r"midilm (generate|continue|accompany|infill|evaluate|analyze|train) "

LIBRARY_NOISE = r"(?i)warn|deprecat|\[transformers\]|traceback|it/s|%\|"


def commands_of(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    parts = (re.sub(r"\s+#.*", "", part).strip() for line in lines for part in line.split("&&"))
    commands = (part.removeprefix(".venv/bin/") for part in parts)
    return [command for command in commands if command.partition(" ")[0] in PROGRAMS]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name in ("song", "any", *(f"{each}/{n:04d}" for each in ("my-midi", "real", "theirs") for n in (1, 2, 3))):
        write_tune(folder / f"{name}.mid", name)
    (folder / "my-playing").mkdir()
    for seed, name in enumerate(["etude", "my-playing/a", "my-playing/b"]):
        write_recital(folder / f"{name}.mid", seed)

    export = MidiFile(write_midi(folder / "export.mid", [(0, [(0, 1920, pitch, 80)]) for pitch in (55, 40)]))
    for track, name in zip(export.tracks[1:], ["Kontakt 1", "Serum"], strict=True):
        track.insert(0, MetaMessage("track_name", name=name))
    export.save(folder / "export.mid")

    write_classes(folder / "my-sounds", count=2)
    for name in ("clip", "clips/a"):
        write_wav(folder / f"{name}.wav", sound("low"))
    write_encoded(folder / "night.mp3", sound("hiss", seconds=7), 16_000, "mp3")
    shutil.copy(soundfont_path(None), folder / "my.sf2")

    captions = "".join(json.dumps({"caption": f"a waltz at {n}0 BPM", "tempo": 10 * n}) + "\n" for n in (7, 8, 9))
    rating = {"listener": "a", "system": "run", "caption": "a waltz", "criterion": "coherence", "score": 3}
    texts = {"test.jsonl": captions, "MidiCaps/train.json": captions, "ratings.jsonl": json.dumps(rating)}
    for name, text in (texts | {"prompts.txt": "a jig\n\na hymn\n"}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run_in(folder, command):
    command, _, output = command.partition(" > ")
    os.chdir(folder)
    for number, name in {1: output or "../stdout", 2: "../stderr"}.items():
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    sys.argv = shlex.split(command)
    import_module(PROGRAMS[sys.argv[0]]).main()


def as_tested(command):
    if re.search(NOT_RUN, re.sub(r'".*?"', "", command) + " "):
        return re.sub(r"[\[\]]| [|>] .*", "", command) + " --help"
    if re.match(USES_MIDILM_MODEL, command) and not re.search(r"--(model|preset|resume|midi)\b", command):
        command = re.sub(r"^midilm \w+", r"\g<0> --model starter", command)
    return " ".join([command, *[flags for pattern, flags in SHORTENED.items() if re.search(pattern, command)][:1]])


@pytest.mark.parametrize("page", [*filter(commands_of, PAGES)], ids=lambda page: f"{page.parent.name}/{page.stem}")
def test_a_pages_commands_work_and_print_no_librarys_warning(page, files, start, tmp_path):
    folder = shutil.copytree(files, tmp_path / "work")
    if "--model run" in page.read_text() and not any(" train " in each for each in commands_of(page)):
        (folder / "run").symlink_to(Path(import_module("midilm").STARTER))

    for command in commands_of(page):
        process = start(run_in, folder, as_tested(command))
        process.join()
        said = (tmp_path / "stderr").read_text()
        assert process.exitcode == 0, f"{command}\n{said}"
        assert not re.search(LIBRARY_NOISE, said), f"{command}\n{said}"
