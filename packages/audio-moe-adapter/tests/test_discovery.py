"""Every supplied table, column, row and recording is used or named, and no test row is trained on."""

import json

import numpy as np
import pytest
import torch
from tones import RATE, sound, write_classes, write_wav

from audio_moe_adapter import save_results
from audio_moe_adapter.data.examples import Mixing
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.preparing import prepare_items
from audio_moe_adapter.data.sources import list_items
from audio_moe_adapter.data.splitting import group_items
from moe_core import InputError


def write_clips(directory, *names):
    for seed, name in enumerate(names):
        write_wav(directory / name, sound("low", seed))


def list_fields(data, field):
    return {item.name: getattr(item, field) for item in list_items(data).items}


def prepare_splits(listener, data, run):
    run.mkdir(exist_ok=True)
    cache = FeatureCache(*listener.pair, str(run / "cache"))
    return {item.name: item.split for item in prepare_items(data, listener.pair, cache, Mixing(), run)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.csv", "file,text\ncat/1.wav,recorded in kitchen\n"),
        ("ratings.csv", "file,stars\ncat/1.wav,5\ndog/1.wav,2\n"),
        ("labels.csv", "file,label\ncat/1.wav,cat\n"),
        ("todo.jsonl", '{"path": "elsewhere.wav", "label": "bird"}\n'),
    ],
)
def test_class_directories_count_beside_a_stray_table(name, content, tmp_path):
    write_clips(tmp_path, "cat/1.wav", "dog/1.wav")
    (tmp_path / name).write_text(content)
    assert list_fields(tmp_path, "label").items() >= {"cat/1.wav": "cat", "dog/1.wav": "dog"}.items()


def test_unused_recordings_tables_columns_and_files_are_named(tmp_path):
    write_clips(tmp_path, "fold1/a.wav", "fold2/b.wav", "fold2/take.mov")
    (tmp_path / "metadata.csv").write_text("file,label,mood\nfold1/a.wav,cat,calm\n")
    (tmp_path / "extra.csv").write_text("file,label\nfold2/b.wav,dog\n")
    listing = list_items(tmp_path)

    assert [item.label for item in listing.items] == ["cat"]
    assert listing.skipped.keys() == {"extra.csv", "fold2/b.wav"}
    assert [notice.rpartition(": ")[2] for notice in listing.notices] == ["fold2/take.mov", "mood"]


@pytest.mark.parametrize(
    "classes",
    [
        ("train horn", "test tone", "dog"),
        ("train horn", "test tone"),
        ("train horn", "train whistle"),
        ("train", "dev ops"),
    ],
)
def test_a_class_that_contains_a_split_name_is_a_class(classes, tmp_path):
    write_clips(tmp_path, *(f"{label}/1.wav" for label in classes))
    assert {(item.label, item.split) for item in list_items(tmp_path).items} == {(label, None) for label in classes}


@pytest.mark.parametrize(
    ("train_directory", "test_directory"), [("", "test"), ("birds_train", "birds_test"), ("trainset", "TestSet")]
)
def test_a_test_directory_is_the_test_split(train_directory, test_directory, tmp_path):
    write_clips(tmp_path / train_directory, "cat/1.wav", "dog/1.wav")
    write_clips(tmp_path / test_directory, "cat/2.wav")
    items = list_items(tmp_path).items
    assert [(item.label, item.files[0].name) for item in items if item.split == "test"] == [("cat", "2.wav")]


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "file,label,set\na.wav,x,train\nb.wav,x,Test\n"},
        {"metadata.csv": "file,label,usage\na.wav,x,\nb.wav,x,test\n"},
        {"metadata.csv": "file,label,is_test\na.wav,x,0\nb.wav,x,1\n"},
        {"metadata.csv": "file,label\na.wav,x\nb.wav,x\n", "splits.csv": "file,split\nb.wav,test\n"},
        {"metadata.csv": "file,label,holdout\na.wav,x,0.0\nb.wav,x,1.0\n"},
        {"metadata.csv": "file,label,split,is_test\na.wav,x,train,no\nb.wav,x,train,yes\n"},
        {"metadata.csv": "file,label\na.wav,x\nb.wav,x\n", "splits/test.csv": "file\nb.wav\n"},
        {"metadata.csv": "file,label\na.wav,x\nb.wav,x\n", "meta/folds.csv": "file,set\nb,test\n"},
        {"metadata.csv": "file,label\na.wav,x\nb.wav,x\n", "testing_list.txt": "b.wav\r\n"},
        {"metadata.csv": "file,label\na.wav,x\nb.wav,x\n", "lists/test.txt": "b.wav 7\n"},
        {"train.csv": "file,label\na.wav,x\nb.wav,x\n", "test.csv": "file,label\nb.wav,x\n"},
        {"metadata.csv": "file,label,split\na.wav,x,train\nb.wav,x,train\ncopy.wav,x,test\n"},
    ],
)
def test_a_recording_marked_test_is_not_trained_on(tables, listener, tmp_path):
    data = tmp_path / "data"
    write_clips(data, "a.wav", "b.wav")
    (data / "copy.wav").write_bytes((data / "b.wav").read_bytes())
    for name, content in tables.items():
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text(content)
    splits = prepare_splits(listener, data, tmp_path / "run")
    assert [name for name, split in splits.items() if split != "test"] == ["a.wav"]


@pytest.mark.parametrize("name", ["testing_list.txt", "splits/test.csv"])
def test_a_list_of_test_files_applies_to_class_directories(name, tmp_path):
    write_clips(tmp_path, "cat/1.wav", "cat/2.wav", "dog/1.wav")
    (tmp_path / "splits").mkdir()
    (tmp_path / name).write_text("file\ncat/1.wav\n")
    actual = {item.name: (item.label, item.split) for item in list_items(tmp_path).items}
    assert actual == {"cat/1.wav": ("cat", "test"), "cat/2.wav": ("cat", None), "dog/1.wav": ("dog", None)}


def test_an_unreadable_table_that_marks_recordings_as_test_is_an_error(tmp_path):
    write_clips(tmp_path, "a.wav", "b.wav")
    (tmp_path / "metadata.csv").write_text("file,label\na.wav,x\nb.wav,x\n")
    (tmp_path / "splits.json").write_text('{"train": ["a.wav"], "test": ["b.wav"]}')
    with pytest.raises(InputError, match="may mark files as test"):
        list_items(tmp_path)


@pytest.mark.parametrize(("row", "message"), [("1.wav,test", "can be"), ("cat/1.wav,heldout", "'heldout'")])
def test_an_unusable_row_in_a_table_of_splits_is_an_error(row, message, tmp_path):
    write_clips(tmp_path, "cat/1.wav", "dog/1.wav")
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/splits.csv").write_text(f"file,split\n{row}\n")
    with pytest.raises(InputError, match=message):
        list_items(tmp_path)


def test_a_test_flag_is_not_reported_as_unused(tmp_path):
    write_clips(tmp_path, "a.wav", "b.wav")
    (tmp_path / "metadata.csv").write_text("file,label,is_test\na.wav,x,0\nb.wav,x,1\n")
    assert list_items(tmp_path).notices == []


def test_a_resumed_run_keeps_its_recorded_splits(listener, tmp_path, monkeypatch):
    data = write_classes(tmp_path / "data", count=3)
    expected = prepare_splits(listener, data, tmp_path / "run")
    assert "validation" in expected.values()
    monkeypatch.setattr("audio_moe_adapter.data.splitting.group_items", lambda items, _: [0] * len(items))
    assert prepare_splits(listener, data, tmp_path / "run") == expected


def test_a_no_break_space_does_not_make_another_class(tmp_path):
    write_clips(tmp_path, "door bell/1.wav", "door\u00a0bell/2.wav", "door  bell/3.wav")
    assert set(list_fields(tmp_path, "label").values()) == {"door bell"}


def test_offset_and_duration_select_a_segment(listener, tmp_path):
    clips = [sound(kind, seconds=2) for kind in ("low", "high", "hiss")]
    write_wav(tmp_path / "long.wav", np.concatenate(clips))
    rows = [{"duration": 2}, {"offset": "0:02", "duration": "2,0"}, {"offset": 4.0}, {"offset": "soon"}]
    lines = (json.dumps({"audio_filepath": "long.wav", "label": "x", **row}) for row in rows)
    (tmp_path / "manifest.jsonl").write_text("\n".join(lines))

    listing = list_items(tmp_path)
    assert "offset" in listing.skipped["long.wav"]
    cache = FeatureCache(*listener.pair, str(tmp_path / "cache"))
    assert not cache.fill(*listener.pair, [item.files[0] for item in listing.items])
    for item, clip in zip(listing.items, clips, strict=True):
        expected = listener.hear(write_wav(tmp_path / "clip.wav", clip))
        torch.testing.assert_close(cache.get(item.files[0]).float(), expected, atol=5e-3, rtol=1e-3)


def test_only_segments_that_overlap_a_test_segment_are_excluded(listener, tmp_path):
    write_wav(tmp_path / "a.wav", sound("low", seconds=4))
    rows = "file,label,offset,duration,split\na.wav,x,0,2,train\na.wav,x,1,2,train\na.wav,x,2,2,test\n"
    (tmp_path / "rows.csv").write_text(rows)
    assert prepare_splits(listener, tmp_path / "rows.csv", tmp_path / "run") == {"a.wav#t=0": "train"}


def test_truncation_is_reported_when_features_are_cached(listener, tmp_path, caplog):
    path = write_wav(tmp_path / "a.wav", sound("low"))
    path.write_bytes(path.read_bytes()[:9000])
    for _ in range(2):
        assert not FeatureCache(*listener.pair, str(tmp_path)).fill(*listener.pair, [path])
    assert ["truncated" in message for message in caplog.messages] == [True, True]


def test_steady_tones_of_different_pitch_are_not_copies(starter, tmp_path):
    time = np.arange(3 * RATE // 2) / RATE
    frequencies = [100, 104, 120, 180, 190, 318, 5000, 5200]
    for frequency in frequencies:
        write_wav(tmp_path / "hum" / f"{frequency:04}.wav", 0.4 * np.sin(2 * np.pi * frequency * time))
    write_wav(tmp_path / "hum" / "copy.wav", 0.1 * np.sin(2 * np.pi * 120 * time))

    items = list_items(tmp_path).items
    cache = FeatureCache(*starter.pair, str(tmp_path / "cache"))
    cache.fill(*starter.pair, [item.files[0] for item in items])
    assert group_items(items, cache) == [*range(len(frequencies)), 2]


def test_rows_without_an_answer_get_predictions_and_no_score(listener, tmp_path):
    write_clips(tmp_path, "a.wav")
    record = {"id": "7", "audio_id": "./a.wav", "question": "Who?", "choices": ["Man", "Woman"], "split": "test"}
    record |= {"category": "Reasoning", "sub-category": "Source", "task": "sound"}
    (tmp_path / "mmau-test.json").write_text(json.dumps([record]))
    result = listener.evaluate(tmp_path / "mmau-test.json", max_new_tokens=4)

    assert (result.accuracy, result.replies) == (None, [])
    assert "No score for 1 rows" in str(result)
    expected_reply = listener.ask(tmp_path / "a.wav", "Who? Choose from: Man; Woman", max_new_tokens=4)
    predictions = json.loads((save_results(result, tmp_path / "results") / "predictions.json").read_text())
    assert predictions == [record | {"model_prediction": expected_reply}]
