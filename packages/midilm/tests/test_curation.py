import csv
import json
import runpy
import tarfile
from pathlib import Path
from random import Random

import mido
import pytest
from tunes import write_midi, write_tune

import midilm
from midilm.data.curation import read_curated_piece
from midilm.data.preparing import ARRAYS, stored_piece
from midilm.files.reading import read_piece
from moe_core.corpus.prepared import PreparedData


def add_controls(path, controls):
    """Insert control changes, each (part index, tick, number, value), into a file from `write_midi`."""
    file = mido.MidiFile(path)
    for part, tick, number, value in controls:
        events = [mido.Message("control_change", channel=part, control=number, value=value, time=tick)]
        file.tracks[part + 1] = mido.merge_tracks([events, file.tracks[part + 1]])
    file.save(path)
    return path


def write_band(path, seed=0):
    """Write a count-in bar, then 16 bars of a loosely played piano, its double, a sound effect and drums."""
    random = Random(seed)
    piano = [(480 * beat + 20 * (beat % 2), 450, random.randrange(60, 80), 80) for beat in range(4, 68)]
    effect = [(1920 * bar, 480, 60, 80) for bar in range(1, 17)]
    drums = [(480 * beat, 60, 36, 100) for beat in range(68)]
    tempos = [(0, 500_000), (1920 * 3, 480_000)]
    meta = [(tick, mido.MetaMessage("set_tempo", tempo=tempo)) for tick, tempo in tempos]
    return write_midi(path, [(0, piano), (48, piano), (122, effect), (128, drums)], meta)


@pytest.fixture
def user_files(tmp_path):
    random = Random(0)
    directory = tmp_path / "files"
    rubato = [(400 * index + random.randrange(200), 170, 60 + index % 12, 5 + index % 120) for index in range(200)]
    add_controls(write_midi(directory / "rubato.mid", [(0, rubato)]), [(0, 0, 7, 127)])
    write_midi(directory / "loop.mid", [(33, [(480 * beat, 400, 36, 80) for beat in range(4)])])
    write_midi(directory / "drums.mid", [(128, [(240 * index, 60, 42, 80) for index in range(128)])])
    write_band(directory / "band.mid")
    return directory


def test_the_default_keeps_every_note_of_a_users_files(user_files, tmp_path):
    data = PreparedData(midilm.prepare(user_files, tmp_path / "prepared").folder, ARRAYS)
    assert len(data.records) == 4
    for record in data.records:
        assert stored_piece(data, record).notes.tolist() == read_piece(user_files / record.name).notes.tolist()


def test_the_default_applies_volume_relative_to_the_loudest_track_and_the_pedal(tmp_path):
    notes = [(0, 240, 60, 100), (480, 240, 60, 100), (1920, 240, 64, 100)]
    controls = [(0, 0, 7, 120), (0, 0, 64, 127), (0, 1440, 64, 0), (1, 0, 7, 60)]
    path = add_controls(write_midi(tmp_path / "a.mid", [(0, notes), (40, notes)]), controls)

    actual = read_curated_piece(path, "safe").notes
    assert actual[actual["track"] == 0][["duration", "velocity"]].tolist() == [(24, 100), (48, 100), (12, 100)]
    assert actual[actual["track"] == 1][["duration", "velocity"]].tolist() == [(12, 50)] * 3
    assert read_curated_piece(path, "none").notes.tolist() == read_piece(path).notes.tolist()


def test_strict_curation_quantizes_and_drops_the_count_in_doubles_and_effects(tmp_path):
    piece = read_curated_piece(write_band(tmp_path / "a.mid"), "strict")
    assert (piece.programs, len(piece.bars), len(piece.tempos)) == ((0, 128), 16, 1)
    assert piece.notes[piece.pitched][["start", "duration"]].tolist() == [(24 * beat, 24) for beat in range(64)]


def test_strict_curation_keeps_the_instruments_and_tempo_that_a_caption_may_name(tmp_path):
    path = write_band(tmp_path / "a.mid")
    (tmp_path / "captions.csv").write_text("file,caption\na.mid,Piano and strings by the seashore at 120 BPM.")
    data = PreparedData(midilm.prepare(tmp_path / "captions.csv", tmp_path / "out", curation="strict").folder, ARRAYS)

    piece = stored_piece(data, data.records[0])
    assert piece.programs == (0, 48, 122, 128)
    assert piece.tempos["bpm"].tolist() == read_piece(path).tempos["bpm"].tolist()


def test_train_curates_an_archive_and_names_each_skipped_file(user_files, tmp_path):
    with tarfile.open(tmp_path / "lmd_full.tar.gz", "w:gz") as archive:
        archive.add(user_files, "lmd_full")
    midilm.train(tmp_path / "lmd_full.tar.gz", tmp_path / "run", preset="tiny", steps=1, curation="strict")

    rows = map(json.loads, (tmp_path / "run/prepared/skipped.jsonl").read_text().splitlines())
    reasons = {Path(row["file"]).stem: row["reason"] for row in rows}
    assert reasons.keys() == {"drums", "loop", "rubato"}
    assert "only drums" in reasons["drums"]
    assert "too few notes" in reasons["loop"]
    assert "without a metronome" in reasons["rubato"]

    with pytest.raises(midilm.InputError, match="already prepared"):
        midilm.train(tmp_path / "run/prepared", tmp_path / "other", preset="tiny", curation="none")
    with pytest.raises(midilm.InputError, match="none, safe, strict"):
        midilm.prepare(user_files, tmp_path / "other", curation="band")


def write_corpus(directory, genres):
    directory.mkdir()
    with (directory / "metadata.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow("file_name source genre style work split commercial title caption description".split())
        for index, genre in enumerate(genres):
            write_band(directory / f"{index}.mid", index)
            split = "train" if index else "validation"
            table.writerow([f"{index}.mid", "x", genre, "", index, split, "yes", "Title", "Rock." * (index == 1), "x"])
    return directory


@pytest.mark.parametrize(("curation", "expected_ratio"), [("safe", 1), ("strict", 4**0.4)])
def test_strict_curation_raises_the_weight_of_a_rare_genre(tmp_path, curation, expected_ratio):
    corpus = write_corpus(tmp_path / "corpus", ["rock"] * 4 + ["reggae; dub"])
    records = PreparedData(midilm.prepare(corpus, tmp_path / "prepared", curation=curation).folder, ARRAYS).records
    assert records[4].weight / records[3].weight == pytest.approx(expected_ratio)


def test_the_base_mixture_gives_each_corpus_its_probability(tmp_path):
    prepared_open = midilm.prepare(write_tune(tmp_path / "open/a.mid", 0), tmp_path / "prepared").folder
    band, styles = (write_corpus(tmp_path / name, ["rock", "rock", "pop"]) for name in ("band", "styles"))
    recipe = runpy.run_path(Path(__file__).parents[1] / "recipes/base/prepare_mixture.py")
    recipe["prepare_mixture"](prepared_open, band, styles, tmp_path / "mixture")

    data = PreparedData(tmp_path / "mixture", ARRAYS)
    totals = dict.fromkeys(["open", "band", "styles"], 0)
    for record in data.records:
        totals[record.metadata["corpus"]] += record.weight * (record.split == "train")
    assert totals == pytest.approx({"open": 0.21, "band": 0.72, "styles": 0.07})
    assert [record.captions for record in data.records if record.captions] == [["Rock."]] * 2
    assert not any("title" in record.metadata for record in data.records)
    expected = read_curated_piece(styles / "2.mid", "strict")
    assert stored_piece(data, data.records[-1]).notes.tolist() == expected.notes.tolist()
