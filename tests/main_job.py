"""A package's main job, in an environment that has nothing else. `nox -s alone unpinned` runs it.

python tests/main_job.py PACKAGE compiled|reference
"""

import subprocess
import sys
import wave
from importlib.resources import files
from pathlib import Path

from moe_core.ops import extension


def output_of(program, *arguments):
    return subprocess.check_output([Path(sys.executable).with_name(program), *arguments], text=True).strip()


def seconds_of(name):
    import mido

    return round(mido.MidiFile(name).length)


package, kernels = sys.argv[1:]
assert (extension.active.cpu is not None) == (kernels == "compiled")
for name in ("moe_core", package.replace("-", "_")):
    assert (files(name) / "py.typed").is_file()
    assert Path(str(files(name))).is_relative_to(sys.prefix)

if package == "midilm":
    assert seconds_of(output_of("midilm", "generate", "four bars of piano in 3/4 at 90 BPM")) == 8
elif package == "dsmr":
    assert seconds_of(output_of("dsmr", "generate", "--seconds", "5")) == 5
else:
    with wave.open("quiet.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(32_000))
    assert output_of("audio-moe", "ask", "quiet.wav") == "silence"
