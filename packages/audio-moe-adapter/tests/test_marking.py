import json
from functools import cache

import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_parts import small_config
from tones import sound, write_wav

from audio_moe_adapter import AudioMoeForConditionalGeneration, InputError, Listener, save_results
from audio_moe_adapter.data.sources import list_items
from audio_moe_adapter.judging.marking import class_named, letter_in, matches_choice, word_errors
from audio_moe_adapter.judging.report import Score
from audio_moe_adapter.model.chat import turn


@pytest.fixture
def scripted(monkeypatch):
    """Put a function from a prompt's text and audio to a reply in the model's place. It returns the prompts' texts."""

    def script(reply):
        seen = []

        def replies(pair, prompts, **_):
            texts = [pair[1].decode(each.tokens.ids, skip_special_tokens=True) for each in prompts]
            seen.extend(texts)
            return [reply(text, len(each.features)) for text, each in zip(texts, prompts, strict=True)]

        monkeypatch.setattr("audio_moe_adapter.judging.examining.replies", replies)
        return seen

    return script


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("An Electric Piano.", "electric piano"),
        ("I hear seven!", "7"),
        ("a door bell", "door_bell"),
        ("that is C#", "C#"),
        ("piano or 7", None),
        ("a train", None),
    ],
)
def test_a_reply_names_one_class_in_whole_words(reply, expected):
    assert class_named(reply, ["piano", "electric piano", "7", "rain", "door_bell", "C", "C#"]) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("B", "B"),
        ("c) a magnet", "C"),
        ("The answer is **D**.", "D"),
        ("The correct answer is a magnet, option C.", "C"),
        ("I'd pick (b) because of the heat", "B"),
        ("It is: \\( \\boxed{A} \\)", "A"),
        ("A dog would bark", None),
        ("", None),
    ],
)
def test_the_letter_is_found_in_a_reply(reply, expected):
    assert letter_in(reply) == expected


@pytest.mark.parametrize(
    ("reply", "is_right"), [("It's a WOMAN.", True), ("woman", False), ("a woman or a child", False), ("", False)]
)
def test_mmau_wants_every_word_of_the_answer_and_none_of_the_others(reply, is_right):
    assert matches_choice(reply, "A woman", ["A child", "A woman", "An adult man"]) == is_right


def test_the_first_choice_scores_what_mmau_is_known_for(public_audio):
    items = list_items(public_audio / "audio-benchmarks" / "mmau" / "mmau-test-mini.json").items
    assert sum(each.choices[0] == each.answer for each in items) / len(items) == 0.395

    # In three more rows the first choice is wrong, but has just the answer's words.
    assert sum(matches_choice(each.choices[0], each.answer, each.choices) for each in items) == 395 + 3


@given(*[st.lists(st.sampled_from(["a", "b", "cd"]), max_size=6)] * 2)
def test_word_errors_are_the_edit_distance(said, meant):
    @cache
    def distance(i, j):
        if not i or not j:
            return i + j
        return min(
            distance(i - 1, j) + 1, distance(i, j - 1) + 1, distance(i - 1, j - 1) + (said[i - 1] != meant[j - 1])
        )

    assert word_errors(", ".join(said).upper(), " ".join(meant)) == (distance(len(said), len(meant)), len(meant))


def test_the_interval_is_wilsons():
    score = Score.of([True] * 8 + [False] * 2)
    assert (score.low, score.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_own_data_gets_recall_confusions_misjudged_files_and_word_errors(listener, scripted, tmp_path):
    rows = ["file,label,text,domain,split", "gone.wav,cat,,sound,test", "1.wav,cat,,sound,train"]
    said = {1: "a cat", 2: "a dog", 3: "Dog.", 4: "no idea", 5: "good bay to you"}
    for tokens, row in zip(
        said, ["cat,,sound"] * 2 + ["dog,,sound", "harp,,music", ",Good day to you!,speech"], strict=True
    ):
        write_wav(tmp_path / f"{tokens}.wav", sound("low", seconds=0.08 * tokens - 0.01))
        rows.append(f"{tokens}.wav,{row},test")
    (tmp_path / "metadata.csv").write_text("\n".join(rows))
    scripted(lambda _, tokens: said[tokens])
    result = listener.evaluate(tmp_path)

    assert (result.accuracy, result.word_error_rate) == (0.5, 0.25)
    assert {name: each.accuracy for name, each in result.recall.items()} == {"cat": 0.5, "dog": 1, "harp": 0}
    assert result.confusion["cat"] == {"cat": 1, "dog": 1}
    assert [each.file for each in result.misjudged] == ["2.wav", "4.wav"]
    assert {name: each.right for name, each in result.systems["model"].domains.items()} == {"music": 0, "sound": 2}
    assert result.skipped == {"gone.wav": "it does not exist"}
    assert "Unparsed: 1\n  4.wav: 'no idea'" in str(result)
    assert (save_results(result, tmp_path / "out") / "confusion.png").stat().st_size > 5000


def test_mmau_is_read_as_published(listener, scripted, tmp_path):
    write_wav(tmp_path / "test-mini-audios" / "x.wav", sound("low"))
    shared = {"audio_id": "./test-mini-audios/x.wav", "split": "test-mini", "category": "Reasoning", "question": "Who?"}
    rows = [
        shared | {"id": "1", "task": "sound", "choices": ["A man; calm", "A woman"], "answer": "A woman"},
        shared | {"id": "2", "task": "music", "choices": ["Woman", "Choir"], "answer": "Choir"},
    ]
    (tmp_path / "mmau-test-mini.json").write_text(json.dumps(rows, indent=2))
    seen = scripted(lambda *_: "It is a woman.")

    domains = listener.evaluate(tmp_path / "mmau-test-mini.json").systems["model"].domains
    assert {name: each.right for name, each in domains.items()} == {"music": 0, "sound": 1}
    assert "Who? Choose from: Woman; Choir" in seen[1]


def test_voicebench_is_heard_without_its_text_with_shots_and_a_modality_gap(listener, scripted, tmp_path):
    clips = [write_wav(tmp_path / "a.wav", sound("low", seed)).read_bytes() for seed in range(202)]
    rows = [{"audio": {"bytes": each, "path": None}, "prompt": "Pick one.", "reference": "B"} for each in clips]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "law-00000-of-00001.parquet")
    seen = scripted(lambda text, _: "The answer is B." if "Pick one." in text else "Pardon?")
    result = listener.evaluate(tmp_path, shots=2)

    heard = result.systems["model"]
    assert (heard.unparsed, list(heard.domains), result.systems["text"].score.right) == (200, ["law"], 200)
    assert result.accuracy == pytest.approx(0.25, abs=0.1)
    assert result.modality_gap == 1 - result.accuracy
    assert (seen[0].count("\nB"), seen[-1].count("Pick one.")) == (2, 3)


def test_the_cascade_gives_whispers_transcript_to_the_language_model(starter, scripted, tmp_path, monkeypatch):
    write_wav(tmp_path / "beep" / "a.wav", sound("high"))
    seen = scripted(lambda *_: "beep")
    monkeypatch.setattr("transformers.WhisperProcessor.batch_decode", lambda *_, **__: [" as Whisper wrote it"])
    assert starter.evaluate(tmp_path, against="cascade").systems["cascade"].score.total == 1
    assert "as Whisper wrote it\nWhat is this sound?" in seen[-1]


def test_analysis_equals_plain_gradients_and_leaves_the_model_alone(listener, tmp_path):
    # Every batch of a class is then the same.
    for kind in ("hiss", "low"):
        for name in "ab":
            write_wav(tmp_path / kind / f"{name}.wav", sound(kind))
    before = {key: each.clone() for key, each in listener.model.state_dict().items()}
    result = listener.analyze(tmp_path, rounds=2, batch_size=1)

    gradients, weights = [], list(listener.model.adapter.parameters())
    for kind in result.domains:
        chat = [turn("user", "What is this sound?", tmp_path / kind / "a.wav"), turn("assistant", kind)]
        output = listener.model(**listener.processor.apply_chat_template(chat, tokenize=True, output_labels=True))
        gradients.append(torch.cat([each.flatten() for each in torch.autograd.grad(output.cross_entropy, weights)]))
    step = 1e-4 * torch.cat([each.detach().flatten() for each in weights]).norm()
    first_order = [[float(-step * one @ other / one.norm()) for other in gradients] for one in gradients]

    assert result.cosine.mean[0] == pytest.approx([1, float(torch.cosine_similarity(*gradients, dim=0))], abs=0.01)
    torch.testing.assert_close(result.influence.mean, first_order, rtol=0.05, atol=1e-4)
    assert result.activation.mean[1] == pytest.approx(
        (listener.routing(listener.hear(tmp_path / "low/a.wav")) > 0).float().mean(0).tolist()
    )
    torch.testing.assert_close(listener.model.state_dict(), before, rtol=0, atol=0)


def test_a_dense_model_is_analysed_with_error_bars_and_no_heat_map(listener, parts, classes, tmp_path):
    dense = Listener(AudioMoeForConditionalGeneration(small_config(parts, dense=True)), listener.processor)
    folder = save_results(dense.analyze(classes, rounds=2, batch_size=2), tmp_path)
    assert sorted(path.name for path in folder.iterdir()) == ["cosine.png", "influence.png", "results.json"]
    assert min(json.loads((folder / "results.json").read_text())["cosine"]["error"][0]) > 0

    with pytest.raises(InputError, match="from 2 to"):
        dense.analyze(classes, where="label=low")
