"""A terminated process removes its temporary files, and the next process removes those of a killed one."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pytest
from tunes import write_tune

import midilm


def wait_until(condition, process):
    while not condition():
        assert process.is_alive()
        time.sleep(0.01)


def block_reading(marker, piece, entry):
    marker.touch()
    time.sleep(600)


def prepare_until_stopped(directory):
    tempfile.tempdir = str(directory / "tmp")
    midilm.prepare(directory / "songs.zip", directory / "out/first", partial(block_reading, directory / "reading"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_prepare_leaves_no_directory(start, tmp_path, monkeypatch, signal_number):
    write_tune(tmp_path / "songs/a.mid", 0)
    archive = shutil.make_archive(tmp_path / "songs", "zip", tmp_path / "songs")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))

    def list_temporary_directories():
        return [*tmp_path.glob("tmp/moe-*"), *tmp_path.glob("out/.*")]

    process = start(prepare_until_stopped, tmp_path)
    try:
        wait_until((tmp_path / "reading").exists, process)
        midilm.prepare(archive, tmp_path / "out/concurrent")
        assert len(list_temporary_directories()) == 2
    finally:
        os.kill(process.pid, signal_number)
        process.join()

    if signal_number == signal.SIGKILL:
        midilm.prepare(archive, tmp_path / "out/next")
    assert list_temporary_directories() == []


def test_sigterm_removes_the_files_of_the_studio(tmp_path):
    command = [sys.executable, "-m", "midilm", "studio", "--model", "starter", "--port", "0", "--no-browser"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            build_opener(ProxyHandler({})).open(process.stdout.readline().strip()).close()
            assert len(list(tmp_path.glob("moe-*"))) == 1
        finally:
            process.terminate()
    assert list(tmp_path.glob("moe-*")) == []
