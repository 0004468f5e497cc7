import json
import math
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
from toy_subject import SUBJECT

from moe_core import InputError
from moe_core.comparing import compare
from moe_core.comparing.running import device_slots
from moe_core.statistics import Mean


@pytest.fixture(autouse=True)
def _runs_find_the_subject(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def test_intervals_and_welchs_test_match_cases_worked_by_hand():
    # With one degree of freedom t is Cauchy's distribution, whose tails are an arctangent.
    assert Mean.of([1, None, 3]) == Mean(2, pytest.approx(math.tan(0.475 * math.pi)), [1, 3])
    assert Mean.of([1, 3]).p_against(Mean.of([5, 5, 5])) == pytest.approx(1 - 2 * math.atan(3) / math.pi)
    assert Mean.of([None]) is None
    assert Mean.of([1]).p_against(Mean.of([1, 2])) is Mean.of([1, 1]).p_against(Mean.of([2, 2])) is None


def test_an_interrupted_comparison_resumes_grows_and_repeats_no_finished_run(tmp_path):
    folder, first = tmp_path / "out", tmp_path / "out/runs/small/seed-0/attempts"
    (tmp_path / "hold").touch()

    def interrupt():
        deadline = time.monotonic() + 120
        while not first.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    assert compare(SUBJECT, tmp_path, folder, seeds=1).unfinished == ["small, seed 0", "large, seed 0"]

    (tmp_path / "hold").unlink()
    compare(SUBJECT, tmp_path, folder, resume=True, jobs=2)
    result = compare(SUBJECT, tmp_path, folder, resume=True, variants="small", seeds=2)

    assert first.read_text().split() == ["started", "resumed"]
    assert {name: each.values for name, each in result.scores["score"].items()} == {"small": [1, 2], "large": [10]}
    assert "absent" not in result.scores
    assert json.loads((folder / "results.json").read_text())["seeds"] == {"small": 2, "large": 1}
    assert "1.500 ± 6.353" in (folder / "results.md").read_text()
    assert (folder / "results.png").read_bytes().startswith(b"\x89PNG")

    for options, words in [
        ({}, "already in use"),
        ({"resume": True, "steps": 5}, "started with steps = 1"),
        ({"resume": True, "variants": {"small": {"size": 2}}}, "other settings"),
    ]:
        with pytest.raises(InputError, match=words):
            compare(SUBJECT, tmp_path, folder, **options)


def test_a_failed_run_gives_its_own_message(tmp_path):
    with pytest.raises(InputError, match=r"'odd, seed 0' failed\. size must not be negative"):
        compare(SUBJECT, tmp_path, tmp_path / "out", variants={"odd": {"size": -1}})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"variants": {"long": {"steps": 9}}}, "one budget"),
        ({"variants": {"../up": {}}}, "letters, digits"),
        ({"variants": {"typo": {"sise": 1}}}, "Did you mean: size"),
        ({"variants": ["huge"]}, "Choose from: small, large"),
        ({"variants": {"big": {"preset": "paper"}}}, "one budget"),
        ({"model": "starter"}, "trains new models"),
        ({"seed": 1}, "--seeds"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        compare(SUBJECT, tmp_path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_runs_are_spread_over_all_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert device_slots(None, None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert device_slots("cuda", 4) == ["cuda:0", "cuda:1", "cuda:2", "cuda:0"]
    assert device_slots("cpu", 2) == ["cpu", "cpu"]
