import json
import shutil
import sys

import pytest
import torch
from playwright.sync_api import expect
from transformers import AutoTokenizer, ClapConfig, ClapFeatureExtractor, ClapModel, ClapProcessor
from tunes import write_tune

import midilm
from midilm import InputError
from midilm.judging.captions import FREE_PROMPTS, read_captions
from midilm.listening.server import choose_clips, create_test
from moe_core import Attention, Placement

FACTS = {"key": "D minor", "tempo": 90, "time_signature": "3/4", "instrument_numbers_sorted": [42, 73]}
ROWS = [
    {"location": "lmd/a/one.mid", "caption": "a <b>waltz</b> in D minor for flute and cello", **FACTS},
    {"location": "lmd/b/two.mid", "caption": "in F major", **FACTS, "key": "F major", "tempo": 91},
    {"location": "lmd/b/three.mid", "caption": "in 4/4", **FACTS, "time_signature": "4/4", "key": None},
    {"location": "lmd/b/four.mid", "caption": "with drums", **FACTS, "instrument_numbers_sorted": [41, 73, 128]},
]


@pytest.fixture
def table(tmp_path):
    """MidiCaps' layout, with four tunes in D minor, in 3/4 at 90 BPM, for flute and cello."""
    for seed, row in enumerate(ROWS):
        write_tune(tmp_path / "real" / row["location"], seed)
    (tmp_path / "real/train.json").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return tmp_path / "real/train.json"


def numbered(folder, **options):
    for number in range(1, 5):
        write_tune(folder / f"{number:04d}.mid", 10 + number, **options)
    return folder


def test_a_folder_gets_the_scores_that_were_worked_out_by_hand(table):
    result = midilm.evaluate(midi=table.parent, captions=table).as_dict()
    expected = {"tb": 3 / 4, "tbt": 1, "ck": 2 / 3, "ckd": 1, "ct": 3 / 4, "precision": 7 / 8, "recall": 5 / 6}
    expected |= {"family_precision": 1, "family_recall": 11 / 12, "clap": None, "copies": None}
    assert {name: result[name] for name in expected} == pytest.approx(expected)

    by_meter = result["systems"]["real"]["scores"]
    assert (by_meter["ct 3/4"]["mean"], by_meter["ct 4/4"]["mean"], result["meters"]) == (1, 0, {"3/4": 3, "4/4": 1})
    assert {name: result["commonest"][name] for name in ("tb", "ck", "ct")} == {"tb": 3 / 4, "ck": 2 / 3, "ct": 3 / 4}


def test_a_spreadsheets_table_reads_as_the_clean_one(table, tmp_path):
    lines = ["My captions", "Location;Caption;Key;BPM;Time Signature;Instruments", ";;;;;"]
    lines += [f'lmd\\a\\one.mid;{ROWS[0]["caption"]};d Minor;90,0;3 / 4;"Flute; cello"']
    (tmp_path / "saved.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert read_captions(tmp_path / "saved.csv") == read_captions(table)[:1]


def test_files_are_found_by_name_by_number_and_by_seed_and_bad_ones_are_named(table, tmp_path):
    for seed, bpm in enumerate([90, 150]):
        numbered(tmp_path / f"seeds/{seed}", bpm=bpm)
    for row in ROWS[:3]:
        write_tune(tmp_path / "flat" / row["location"].rpartition("/")[2].upper(), 0, transpose=3)
    (tmp_path / "flat/TWO.MID").write_text("not MIDI")

    result = midilm.evaluate(midi=[tmp_path / "seeds", tmp_path / "flat"], captions=table, training=table.parent)
    seeds, flat, real = result.systems.values()
    assert seeds.scores["tb"].values == [3 / 4, 0]
    assert (flat.pieces, flat.scores["ck"].mean, flat.scores["pitch_distance"].mean > 0.5) == (2, 0, True)
    assert sorted(result.skipped.values()) == ["a file is missing", "it is not a standard MIDI file"]
    assert real.scores["shared_notes"].mean > 30 > seeds.scores["shared_notes"].mean


def test_numbers_may_start_from_zero_and_no_file_or_caption_is_dropped_in_silence(table, tmp_path):
    for name, bpm in [("0000.mid", 90), ("0001.mid", 91), ("demo.mid", 60)]:
        write_tune(tmp_path / "zero" / name, 0, bpm=bpm)
    result = midilm.evaluate(midi=tmp_path / "zero", captions=table)
    assert result.systems["zero"].scores["tb"].values == [1, 1]
    assert [each.rpartition("/")[2] for each in result.skipped] == [
        "demo.mid",
        "2 of the 4 captions for zero, from number 3",
    ]
    with pytest.raises(InputError, match="--captions"):
        midilm.evaluate(midi=tmp_path / "zero")


def test_files_score_in_full_against_their_own_descriptions_whatever_their_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, bpm in [(1, 50), (2, 100), (10, 150)]:
        write_tune(tmp_path / f"songs/{number}.mid", number, bpm=bpm)
    (tmp_path / "songs.jsonl").write_text("\n".join(map(json.dumps, midilm.describe("songs"))))
    result = midilm.evaluate(midi="songs", captions="songs.jsonl").as_dict()
    assert [result[name] for name in ("tb", "ck", "ct", "recall", "captions", "skipped")] == [1, 1, 1, 1, 3, {}]


def test_a_model_is_scored_in_both_modes_and_its_songs_score_alike_as_a_folder(starter, table, tmp_path):
    out = tmp_path / "out"
    result = midilm.evaluate(starter, captions=table, seeds=2, limit=3, bars=4, output=out)
    assert list(result.systems) == ["starter, enforced", "starter, free", "real music"]

    again = midilm.evaluate(midi=out / "songs/starter-free", captions=out / "captions.jsonl").systems["starter-free"]
    assert again.scores.items() <= result.systems["starter, free"].scores.items()
    assert (again.pieces, again.seeds) == (6, 2)
    assert json.loads((out / "results.json").read_text())["system"] == "starter, enforced"


def test_the_report_needs_no_other_file_and_keeps_names_as_text(table, tmp_path):
    midilm.evaluate(midi=numbered(tmp_path / "<i>$x^$"), captions=table, output=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;$x^$" in page
    assert page.count("src=") == page.count('src="data:image/png') == 1


def test_the_free_prompts_are_as_many_and_as_long_as_the_papers():
    texts = {each.text for each in read_captions(FREE_PROMPTS)}
    assert len(texts) == 96
    assert all(10 <= len(text.split()) <= 20 for text in texts)


def test_clap_hears_the_music_and_is_not_measured_without_weights(table, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(midilm.STARTER)
    text = {"vocab_size": len(tokenizer), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    audio = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    ClapModel(ClapConfig(text_config=text, audio_config=audio, projection_dim=8)).save_pretrained(tmp_path / "clap")
    ClapProcessor(ClapFeatureExtractor(truncation="rand_trunc"), tokenizer).save_pretrained(tmp_path / "clap")

    folders = [numbered(tmp_path / "a"), numbered(tmp_path / "b"), numbered(tmp_path / "c", programs=(30, 19), bpm=50)]
    result = midilm.evaluate(midi=folders, captions=table, limit=1, clap=tmp_path / "clap", device="cpu")
    same, again, other, _ = (each.scores["clap"].mean for each in result.systems.values())
    assert -1 < same == again != other

    missing = midilm.evaluate(midi=folders[0], captions=table, limit=1, clap=tmp_path / "a")
    assert "CLAP: not measured, because the weights" in str(missing)


def test_clamp3_gets_matching_folders_in_its_own_directory(table, tmp_path):
    (tmp_path / "clamp").mkdir()
    script = tmp_path / "clamp/clamp3_score.py"
    script.write_text(
        "import pathlib, sys\n"
        "music, texts = (sorted(pathlib.Path(each).iterdir()) for each in sys.argv[1:])\n"
        "assert [each.stem for each in music] == [each.stem for each in texts] and pathlib.Path(sys.argv[0]).exists()\n"
        "print('Avg. pairwise similarity:', sum('in' in each.read_text().split() for each in texts) / len(music))\n"
    )
    options = {"midi": table.parent, "captions": table, "clamp3": script.parent, "clamp3_python": sys.executable}
    assert midilm.evaluate(**options).as_dict()["clamp3"] == 0.75

    script.write_text("raise SystemExit('no weights')")
    assert "no weights" in midilm.evaluate(**options).not_measured["CLaMP 3"]


def test_attention_weights_are_those_that_the_layer_uses():
    attention, hidden, mask = Attention(16, 4, 2, 0), torch.randn(1, 6, 16), torch.tensor([[1, 1, 0, 1, 1, 1]])
    placement = Placement(hidden, mask, 4, 100.0)
    values = attention.qkv_proj(hidden).view(1, 6, 8, 4)[:, :, 6:].transpose(1, 2).repeat_interleave(2, 1)
    mixed = (attention.weights(hidden, placement) @ values).transpose(1, 2).flatten(2)
    torch.testing.assert_close(attention.o_proj(mixed), attention(hidden, placement))


def test_analysis_tells_kinds_of_token_apart_and_draws_three_figures(starter, tunes, tmp_path):
    result = midilm.analyze(tunes, starter, output=tmp_path / "out", pieces=4)
    assert [sum(layer) for layer in result.loads] == pytest.approx([1] * 6)
    assert all(0 < share < 0.5 for share in result.attention_to_text)
    assert result.separation["Pitch"] > 0.7
    assert sorted(each.stem for each in tmp_path.glob("out/*.png")) == ["attention", "fingerprints", "loads"]


def test_the_listening_test_is_blind_stores_each_click_and_resumes(table, tmp_path, open_page):
    folders = [numbered(tmp_path / "secret-a"), numbered(tmp_path / "secret-b", bpm=140)]
    (tmp_path / "one.txt").write_text(ROWS[0]["caption"])
    ratings = tmp_path / "ratings.jsonl"
    page, seen = open_page(create_test(choose_clips(folders, tmp_path / "one.txt", 5), ratings, 2)), []
    page.on("response", lambda response: seen.append(response))

    def start(name):
        page.get_by_label("Your name").fill(name)
        page.get_by_role("button", name="Start").click()

    def rate(grade):
        expect(page.locator("#caption")).to_have_text(ROWS[0]["caption"])
        expect(page.get_by_role("button", name=grade).first).to_be_disabled()
        page.evaluate("document.getElementById('player').play()")
        for button in page.get_by_role("button", name=grade).all():
            button.click()
        expect(page.locator("#next")).to_be_enabled()

    start("Listener 1")
    rate("2 poor")
    assert not any(b"secret" in each.body() or "secret" in each.url for each in seen if "sound" not in each.url)
    assert len(ratings.read_text().splitlines()) == 3

    page.reload()
    start("listener 1 ")
    expect(page.locator("#progress")).to_have_text("Clip 2 of 2")
    rate("5 excellent")
    page.locator("#next").click()
    expect(page.locator("#done")).to_be_visible()
    assert sorted(each.mean for each in midilm.mos(ratings).scores["MOS"].values()) == [2, 5]


def test_mos_is_over_listeners_and_a_later_rating_replaces_an_earlier(tmp_path):
    given = [("x", "one", 1), ("x", "one", 4), ("x", "two", 2), ("y", "one", 5)]
    rows = [{"listener": a, "system": "s", "caption": b, "criterion": "coherence", "score": c} for a, b, c in given]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert midilm.mos(tmp_path / "r.jsonl").scores["MOS"]["s"].values == [3, 5]

    (tmp_path / "r.jsonl").write_text(json.dumps(rows[0] | {"score": 9}))
    with pytest.raises(InputError, match="line 1"):
        midilm.mos(tmp_path / "r.jsonl")


def test_adapting_lowers_the_new_styles_loss_and_reports_what_it_forgets(tiny_folder, tunes, tmp_path):
    known = shutil.copytree(tunes, tmp_path / "known")
    options = {"study": "adaptation", "variants": "music", "seeds": 1, "steps": 5, "warmup_steps": 1}
    result = midilm.compare(tunes, tmp_path / "out", model=tiny_folder, known=known, learning_rate=0.01, **options)
    change = result.scores["nll_per_note change"]["music"].mean
    assert change == result.scores["known_nll_per_note change"]["music"].mean < 0
