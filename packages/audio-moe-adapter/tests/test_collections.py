import json
import shutil
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from small_parts import small_config, write_whisper
from tones import sound, write_encoded, write_wav

from audio_moe_adapter import AudioMoeForConditionalGeneration, InputError
from audio_moe_adapter.data.examples import Examples, Mixing
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.sources import list_items
from audio_moe_adapter.data.splitting import assign_splits
from audio_moe_adapter.sound import resample


def listed(data, *fields, where=""):
    return [tuple(getattr(item, field) for field in fields) for item in list_items(data, where).items]


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def cached(listener, items, folder):
    cache = FeatureCache(*listener.pair, str(folder))
    assert not cache.fill(*listener.pair, [file for item in items for file in item.files])
    return cache


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cat/a.wav", "dog/b.WAV"], [("cat", None), ("dog", None)]),
        (["all/cat/ann/a.wav", "all/dog/bob/b.mp3"], [("cat", None), ("dog", None)]),
        (
            ["Val/cat/a.wav", "train/Dog/c.ogg", "train/dog/a.wav", "train/dog/b.wav"],
            [("cat", "validation"), *[("dog", "train")] * 3],
        ),
        (["test_set/cat/a.wav", "training set/dog/a.wav"], [("cat", "test"), ("dog", "train")]),
        (["cat/a.wav", "train/a.wav"], [("cat", None), ("train", None)]),
        (["sounds/cat/a.wav", "sounds/dog/a.wav", "stray.wav"], [("cat", None), ("dog", None)]),
        (["cat/a.wav", "cat/._a.wav", "dog/b.wav", "stray.wav"], [("cat", None), ("dog", None)]),
    ],
)
def test_folders_name_classes_and_splits(names, expected, tmp_path):
    for name in names:
        write_wav(tmp_path / name, np.zeros(9))
    (tmp_path / "notes.csv").write_text("day,weather\n1,fine\n")
    (tmp_path / "info.json").write_text('{\n  "version": 1\n}')
    assert listed(tmp_path, "label", "split") == expected


@pytest.mark.parametrize(
    "text",
    [
        "file_name,source,label,speaker\nclips/a.wav,mine,door bell,ann\n",
        "\ufeffAudio\r\n\r\nFile Name;Class;Speaker\r\n;;\r\nCLIPS\\A.wav; door bell ;ann\r\n",
        "filename,target,category,src_file\nclips/a.wav,7,door bell,ann\n",
        "path\tcategory\tgroup\nclips/a.wav\tdoor bell\tann\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(text, tmp_path):
    path = write_wav(tmp_path / "clips" / "a.wav", np.zeros(9))
    (tmp_path / "Metadata.csv").write_text(text, "utf-8", newline="")
    assert listed(tmp_path, "files", "label", "group", "answer") == [((path,), "door bell", "ann", "")]


def test_an_audiofolder_has_a_table_in_each_split(tmp_path):
    for split in ("train", "test"):
        write_wav(tmp_path / split / "a.wav", np.zeros(9))
        write_lines(tmp_path / split / "metadata.jsonl", {"file_name": "a.wav", "transcription": "hello"})
    expected = [(f"{split}/a.wav", split, "hello", "speech") for split in ("test", "train")]
    assert listed(tmp_path, "name", "split", "text", "domain") == expected


def test_a_tables_name_gives_its_split_and_training_rows_are_held_out_from(listener, classes, tmp_path):
    for name, numbers in {"sounds_train": range(6), "sounds_test": range(6, 8)}.items():
        rows = ({"file": f"{classes}/{kind}/{n}.wav", "label": kind} for kind in ("low", "hiss") for n in numbers)
        write_lines(tmp_path / f"{name}.jsonl", *rows)

    items = list_items(tmp_path).items
    items = assign_splits(items, cached(listener, items, tmp_path), 0.1)
    assert {item.split for item in items if item.files[0].stem in "67"} == {"test"}
    assert {item.split for item in items if item.files[0].stem not in "67"} == {"train", "validation"}


def test_the_manifests_of_other_projects_are_read(tmp_path):
    blocks = [
        {"type": "audio", "path": "a.wav"},
        {"type": "audio", "audio": "b.wav"},
        {"type": "text", "text": "Same?"},
    ]
    manifest = write_lines(
        tmp_path / "any.jsonl",
        {"key": "1", "source": "a.wav", "target": "good day"},
        {"audio": "a.wav", "continuation": "to you too"},
        {"audio": "a.wav", "question": "Who?", "answer": "Ann", "reference": "INV-12"},
        {"messages": [{"role": "user", "content": blocks}, {"role": "assistant", "content": "No."}]},
        {"messages": [{"role": "user", "content": blocks}]},
        {"audio": "c.wav"},
    )
    listing = list_items(manifest)
    slam, ultravox, asked, chat = listing.items

    assert (slam.text, slam.files) == ("good day", (tmp_path / "a.wav",))
    assert (ultravox.continuation, asked.question, asked.answer) == ("to you too", "Who?", "Ann")
    assert [file.name for file in chat.files] == ["a.wav", "b.wav"]
    assert chat.messages[0]["content"] == "<|audio|>\n<|audio|>\nSame?"
    assert list(listing.skipped) == ["any.jsonl, row 5", "c.wav"]


def test_a_hub_data_set_is_read_from_its_parquet_files(tmp_path, monkeypatch):
    content = write_wav(tmp_path / "a.wav", sound("low")).read_bytes()
    features = {"audio": {"_type": "Audio"}, "label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    table = pyarrow.Table.from_pylist([{"audio": {"bytes": content, "path": "../a.wav"}, "label": 1}])
    (tmp_path / "hub" / "data").mkdir(parents=True)
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}),
        tmp_path / "hub" / "data" / "test-00000-of-00001.parquet",
    )
    monkeypatch.setattr("moe_core.hub.snapshot_download", lambda name, **_: {"o/n": tmp_path / "hub"}[name])

    for name in ("o/n", "o/n/data"):
        (item,) = list_items(name).items
        assert (item.label, item.split, item.files[0].read_bytes()) == ("dog", "test", content)


def test_where_chooses_rows_and_says_when_it_leaves_none(tmp_path):
    (tmp_path / "t.csv").write_text("file,class,source\na.wav,cat,x\nb.wav,dog,Y\nc.wav,cat,z\n")
    assert listed(tmp_path / "t.csv", "name", where="source=y|z, class=cat") == [("c.wav",)]
    with pytest.raises(InputError, match="No row has source=w"):
        list_items(tmp_path / "t.csv", "source=w")


def test_features_are_cached_by_content_and_encoder(listener, parts, tmp_path, monkeypatch):
    path = write_wav(tmp_path / "a.wav", sound("low"))
    first = FeatureCache(*listener.pair, str(tmp_path))
    first.fill(*listener.pair, [path])
    torch.testing.assert_close(first.get(path).float(), listener.hear(path), atol=5e-3, rtol=1e-3)

    other = AudioMoeForConditionalGeneration(
        small_config(parts | {"encoder": write_whisper(tmp_path / "w", init_std=0.2)})
    )
    assert FeatureCache(other, listener.processor, str(tmp_path)).folder != first.folder

    calls, encode = [], listener.model.encode_audio
    monkeypatch.setattr(listener.model, "encode_audio", lambda **chunks: calls.append(1) or encode(**chunks))
    FeatureCache(*listener.pair, str(tmp_path)).fill(*listener.pair, [shutil.copy(path, tmp_path / "b.wav")])
    assert not calls
    FeatureCache(*listener.pair, str(tmp_path)).fill(*listener.pair, [write_wav(path, sound("high"))])
    assert calls


def test_groups_and_copies_stay_on_one_side_and_every_class_is_on_both(starter, tmp_path):
    rows = ["file,label,group"]
    for index in range(24):
        kind = ["low", "high"][index % 2]
        samples = sound(kind, index, seconds=2)
        write_wav(tmp_path / f"{index}.wav", samples)
        write_encoded(tmp_path / f"{index}.mp3", 0.5 * resample(samples, 16_000 * 16 // 32), 32_000, "libmp3lame")
        rows += [f"{index}.wav,{kind},speaker {index // 4}", f"{index}.mp3,{kind},"]
    (tmp_path / "metadata.csv").write_text("\n".join(rows))

    items = list_items(tmp_path).items
    items = assign_splits(items, cached(starter, items, tmp_path), 0.25)
    assert [len({item.split for item in items[start : start + 8]}) for start in range(0, 48, 8)] == [1] * 6
    assert len({(item.label, item.split) for item in items}) == 4


def test_domains_are_mixed_by_weight_in_varied_words(listener, classes, tmp_path):
    rows = [f"{path},{path.parent.name},{'Sound' if 'hiss' in str(path) else 'music'}" for path in classes.glob("*/*")]
    (tmp_path / "t.csv").write_text("\n".join(["file,label,domain", *rows]))
    items = list_items(tmp_path / "t.csv").items
    cache = cached(listener, items, tmp_path)

    examples = Examples(items, cache, listener.processor, Mixing(domain_weights="sound=3", follow_ups=0), seed=0)
    drawn = [examples.draw(number).tokens for number in range(300)]
    answers = Counter(listener.processor.decode(np.array(each.ids)[each.answers], True) for each in drawn)
    assert answers["hiss"] / 300 == pytest.approx(0.75, abs=0.07)
    assert len({listener.processor.decode(each.ids, True) for each in drawn}) > 60
    assert examples.draw(7).tokens == drawn[7]

    with pytest.raises(InputError, match="domains: "):
        Examples(items, cache, listener.processor, Mixing(domain_weights="speech=3"), seed=0)
