import json
import os
import shutil
import sys
import tarfile
from collections import Counter
from dataclasses import replace
from random import Random

import music21
import numpy as np
import pytest
from tunes import write_midi, write_tune

import midilm
from midilm.data import arranging
from midilm.data.augmentation import NO_AUGMENTATION, Augmentation
from midilm.data.examples import Examples
from midilm.data.preparing import ARRAYS, stored_piece
from midilm.files.reading import read_piece
from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key
from midilm.tokens import vocabulary as v
from midilm.tokens.decoding import decode_bars
from moe_core.corpus.prepared import PreparedData


def prepared(source, tmp_path):
    return PreparedData(midilm.prepare(source, tmp_path / "prepared").folder, ARRAYS)


def examples(data, shares, count=150, length=160):
    drawn = Examples(data, "train", midilm.MidiLMProcessor.from_preset("tiny"), length, shares, seed=0)
    return [drawn.draw(index) for index in range(count)]


def test_describe_reads_the_facts_from_the_notes_and_the_table_beside_them(tmp_path):
    path = write_tune(tmp_path / "set" / "a.mid", 0, transpose=3)
    (tmp_path / "metadata.csv").write_text("file_name,composer,genre\nset/a.mid,Satie,waltz\n")
    (row,) = midilm.describe(path)

    assert row["key"] == music21.converter.parse(path).analyze("key").name == "F minor"
    assert [row[name] for name in ("tempo", "meter", "bars", "notes", "seconds")] == [90, "3/4", 8, 56, 16]
    assert (row["instruments"], row["mood"]) == (["flute", "cello"], "wistful")
    assert set(row["chords"]) == {"Fm", "Bbm", "C"}
    assert all(words in row["caption"] for words in ("Satie", "waltz", "F minor", "flute and cello", "90 BPM"))


def test_describe_words_the_same_facts_in_many_ways(tunes):
    captions = {row["caption"] for seed in range(20) for row in midilm.describe(tunes / "00.mid", seed=seed)}
    assert len(captions) == 20
    assert all(fact in caption for caption in captions for fact in ("D minor", "3/4", "90 BPM", "8 bars"))


@pytest.mark.parametrize(
    ("programs", "notes_a_quarter", "density"),
    [
        ([73], 1, "sparse"),
        ([73], 2, "medium"),
        ([73], 4, "dense"),
        ([0], 2, "sparse"),
        ([0], 4, "medium"),
        ([0], 8, "dense"),
        ([0, 128], 4, "medium"),
    ],
)
def test_density_is_judged_against_what_is_usual_for_the_instruments(tmp_path, programs, notes_a_quarter, density):
    ticks = 480 // notes_a_quarter
    part = [(ticks * at, ticks, 60 + at % 5, 80) for at in range(16 * notes_a_quarter)]
    (row,) = midilm.describe(write_midi(tmp_path / "a.mid", [(program, part) for program in programs]))
    assert row["density"] == density


def test_another_programs_metadata_file_is_passed_over(tmp_path):
    write_tune(tmp_path / "songs" / "a.mid", 0)
    (tmp_path / "metadata.csv").write_text("name,version\nmy app,1")
    assert [row["bars"] for row in midilm.describe(tmp_path / "songs")] == [8]


def test_drums_alone_have_no_key(tmp_path):
    (row,) = midilm.describe(write_midi(tmp_path / "a.mid", [(128, [(0, 60, 36, 90)])]))
    assert (row["key"], row["instruments"]) == (None, ["drums"])


def test_a_bare_folder_is_prepared_on_all_cores_and_bad_files_are_reported(tmp_path):
    for seed in range(70):
        write_tune(tmp_path / "in" / f"{seed}.MID", seed)
    (tmp_path / "in" / "text.mid").write_text("not music, only words")
    write_midi(tmp_path / "in" / "silent.mid", [])

    data = prepared(tmp_path / "in", tmp_path)
    assert isinstance(data.arrays(data.records[0])["notes"].base, np.memmap)
    assert Counter(record.split for record in data.records) == {"train": 66, "validation": 4}
    for record in data.records:
        assert stored_piece(data, record).notes.tolist() == read_piece(tmp_path / "in" / record.name).notes.tolist()

    assert [json.loads(line) for line in (data.folder / "skipped.jsonl").read_text().splitlines()] == [
        {"file": "silent.mid", "reason": "it has no notes"},
        {"file": "text.mid", "reason": "it is not a standard MIDI file"},
    ]


def test_copies_in_another_key_tempo_and_scoring_stay_on_one_side(tmp_path):
    for seed in range(30):
        write_tune(tmp_path / "in" / f"{seed}-a.mid", seed)
        write_tune(tmp_path / "in" / f"{seed}-b.mid", seed, transpose=4, bpm=130, programs=(0, 32))

    splits = {}
    for record in prepared(tmp_path / "in", tmp_path).records:
        splits.setdefault(record.name.split("-")[0], []).append(record.split)
    assert Counter(map(tuple, splits.values())) == {("train", "train"): 28, ("validation", "validation"): 2}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'file,caption,split\nset/a.mid,"slow, sad",train\nset/b.mid,café,validation\n'),
        (
            "t.csv",
            "\ufeffMy songs;;\r\n\r\nFile Name; Text ;SPLIT\r\n"
            "set\\A.MID;slow, sad;Train\r\n;;\r\nset/b.mid;café;val\r\n",
        ),
        ("t.tsv", "path\tprompt\tsplit\nset/a.mid\tslow, sad\ttrain\nset/b.mid\tcafé\tdev"),
        (
            "t.jsonl",
            '{"file": "set/a.mid", "caption": "slow, sad"}\n\n{"File": "set/b.mid", "text": "café", "split": "valid"}',
        ),
    ],
)
def test_tables_as_people_save_them_give_one_result(tmp_path, name, text):
    write_tune(tmp_path / "set" / "a.mid", 0)
    write_tune(tmp_path / "set" / "b.mid", 1)
    (tmp_path / name).write_bytes(text.encode())

    records = prepared(tmp_path / name, tmp_path).records
    assert [(record.captions, record.split) for record in records] == [
        (["slow, sad"], "train"),
        (["café"], "validation"),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"song,caption\na.mid,x", "needs a column called file"),
        (b"file,caption\na.mid,slow, sad", "line 2: more cells"),
        (b"file,caption\na.mid,\x81\x00\x8d", "not UTF-8"),
        (b"file,split\na.mid,sometimes", "not train, validation or test"),
        (b"file,split\na.mid,train\na.mid,test", "in both train and test"),
        (b"file\nmissing.mid", "missing.mid: it cannot be read"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause_and_leaves_nothing(tmp_path, data, message):
    (tmp_path / "t.csv").write_bytes(data)
    with pytest.raises(midilm.InputError, match=message):
        midilm.prepare(tmp_path / "t.csv", tmp_path / "prepared")
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_midicaps_is_read_as_downloaded(tmp_path, tunes):
    (tmp_path / "caps").mkdir()
    with tarfile.open(tmp_path / "caps" / "midicaps.tar.gz", "w:gz") as archive:
        archive.add(tunes, "lmd_full/0")
    rows = [
        {
            "location": f"lmd_full/0/{n:02d}.mid",
            "caption": f"Song {n}.",
            "genre": ["pop", "rock"],
            "key": None,
            "test_set": n >= 12,
        }
        for n in range(24)
    ]
    (tmp_path / "caps" / "train.json").write_text("\n".join(map(json.dumps, rows)))

    records = prepared(tmp_path / "caps", tmp_path).records
    assert (records[3].captions, records[3].metadata) == (["Song 3."], {"genre": "pop; rock"})
    assert {record.split for record in records[:12]} == {"train"}
    assert {record.split for record in records[12:]} == {"validation", "test"}


def test_examples_hold_every_element_of_the_format_and_varied_captions(tmp_path, tunes):
    drawn = examples(prepared(tunes, tmp_path), Augmentation())
    kinds = {v.KIND_OF[token].name for example in drawn for token in example.music}

    assert kinds >= {"Opening", "Midway", "Countdown", "Root", "Density", "Lowest", "Lookahead", "Join", "End"}
    assert not kinds & {"Gap", "Fill"}
    assert {decode_bars(example.music).programs for example in drawn} == {(73, 42), (42, 73)}
    assert all(example.music[-1] == v.BAR for example in drawn if v.LOOKAHEAD in example.music)
    assert 5 < sum(not example.text for example in drawn) < 30
    assert len({example.caption for example in drawn}) > 120


def test_what_a_generated_caption_states_is_true_of_its_augmented_example(tmp_path, tunes):
    shares = Augmentation(rescore=0.5, vary_tempo=0.5, odd_meters=0.3)
    checked = Counter()
    for example in examples(prepared(tunes, tmp_path), shares, 300, 512):
        piece, stated = decode_bars(example.music), midilm.read_controls(example.caption or "nothing")
        checked.update(stated.as_dict().keys())

        assert not stated.key or stated.key.transposed(0) == Key.from_number(piece.bars["key"][0])
        assert stated.meter in (None, piece.meter_at(0))
    assert min(checked["key"], checked["meter"]) > 50


def test_a_caption_may_leave_out_only_the_instruments_and_metre_that_the_piece_came_with(tmp_path, tunes):
    shares, unsaid = Augmentation(rescore=0.5, odd_meters=0.5, caption_dropout=0), set()
    for example in examples(prepared(tunes, tmp_path), shares, 200, 512):
        piece, stated = decode_bars(example.music), midilm.read_controls(example.caption)
        if not stated.ensemble.programs:
            unsaid |= {INSTRUMENTS[program].name for program in piece.programs}
        if not stated.meter:
            unsaid.add(str(piece.meter_at(0)))
    assert unsaid == {"flute", "cello", "3/4"}


def test_a_header_alone_has_any_tempo_and_its_caption_states_it(tmp_path, tunes):
    drawn = examples(prepared(tunes, tmp_path), Augmentation(headers=1))
    tempos = [midilm.read_controls(example.caption).tempo[0] for example in drawn]

    assert [example.music[4] for example in drawn] == [v.tempo_token(bpm) for bpm in tempos]
    assert all(example.music.index(v.BAR) == len(example) - 1 for example in drawn)
    assert min(tempos) < 40 < 210 < max(tempos)


def test_a_given_caption_moves_with_its_notes(tmp_path, tunes):
    shutil.copy(tunes / "00.mid", tmp_path)
    (tmp_path / "captions.csv").write_text("file,caption\n00.mid,A dance in D minor.")

    drawn = examples(prepared(tmp_path / "captions.csv", tmp_path), replace(NO_AUGMENTATION, transpose=1), 60, 512)
    for example in drawn:
        piece = decode_bars(example.music)
        first_bass = piece.notes[piece.notes["track"] == piece.programs.index(42)]["pitch"][0]
        assert midilm.read_controls(example.caption).key.tonic == first_bass % 12
    assert len({example.caption for example in drawn}) >= 10


def test_odd_metres_cut_or_repeat_the_last_beats(tunes):
    piece = read_piece(tunes / "00.mid")
    first_bar = piece.notes[piece.notes["track"] == 0]["pitch"][:6].tolist()
    expected = {"5/4": first_bar + first_bar[2:], "7/8": first_bar + first_bar[5:], "5/8": first_bar[:5]}

    changed = {
        str(each.meter_at(0)): each for each in (arranging.in_another_meter(piece, Random(n)) for n in range(60))
    }
    for meter, pitches in expected.items():
        bar = changed[meter].excerpt(0, 1).notes
        assert bar[bar["track"] == 0]["pitch"].tolist() == pitches


def test_rescoring_keeps_parts_within_their_new_instruments_ranges(tunes):
    rescored = [arranging.rescored(read_piece(tunes / "00.mid"), Random(seed)) for seed in range(80)]
    for piece in rescored:
        for _, _, pitch, _, track in piece.notes.tolist():
            instrument = INSTRUMENTS[piece.programs[track]]
            assert instrument.lowest - 1 <= pitch <= instrument.highest + 1
    assert len({program for piece in rescored for program in piece.programs}) > 30


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every name is text")
def test_a_name_that_is_not_utf8_and_a_path_from_home_work(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_tune(tmp_path / "songs" / os.fsdecode(b"caf\xe9.mid"), 0)
    assert [row["notes"] for row in midilm.describe("~/songs")] == [56]
    assert midilm.prepare("~/songs", "~/prepared").folder == tmp_path / "prepared"


def test_a_batch_weights_each_header_and_never_scores_lookahead_tokens(tmp_path, tunes):
    processor = midilm.MidiLMProcessor.from_preset("tiny")
    sampler = Examples(prepared(tunes, tmp_path), "train", processor, 256, Augmentation(lookahead=1, headers=0.3), 0)
    drawn = [sampler.draw(index) for index in range(8)]
    batch = sampler.collate(drawn, header_loss_weight=4)

    expected = []
    for example in drawn:
        for index, token in enumerate(example.music):
            if index and v.KIND_OF[token].name not in ("Lookahead", "Resume", "Join"):
                expected.append((token, 1 if v.BAR in example.music[:index] else 4))
    is_scored = batch["labels"] != -100
    assert v.RESUME in batch["input_ids"]
    assert (
        list(zip(batch["labels"][is_scored].tolist(), batch["loss_weights"][is_scored].tolist(), strict=True))
        == expected
    )
