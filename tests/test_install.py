import os
import re
import struct
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import mido
import pytest

CORE = Path(__file__).parent.parent / "packages" / "moe-core"


def install_without_a_compiler(target, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "MOE_CORE_REQUIRE"}
    environment |= {"CC": "no-compiler", "CXX": "no-compiler", **variables}
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, CORE]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_without_a_compiler_it_installs_says_so_and_makes_a_song(tmp_path):
    assert install_without_a_compiler(tmp_path / "site").returncode == 0

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, "-m", *arguments], env=environment, cwd=tmp_path, text=True)

    assert "The extension was not built" in python("moe_core")
    python("midilm", "generate", "two bars of piano in 3/4 at 90 BPM", "--model", "starter", "-o", "song.mid")
    assert round(mido.MidiFile(tmp_path / "song.mid").length, 2) == 4

    python("dsmr", "continue", "song.mid", "--seconds", "2", "-o", "longer.mid")
    assert 5 < mido.MidiFile(tmp_path / "longer.mid").length < 6.1


def images_in(library):
    """The kind and the architecture of each entry in each of CUDA's fat binaries."""
    for match in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", library, re.DOTALL):
        place, end = match.end(), match.end() + int.from_bytes(match[1], "little")
        while place < end:
            kind, header, size, architecture = struct.unpack_from("<H2xIQ12xI", library, place)
            yield {1: "PTX", 2: "machine code"}.get(kind), architecture
            place += header + size


@pytest.mark.skipif("cuda" not in os.environ.get("MOE_CORE_REQUIRE", ""), reason="the CUDA kernels are not required")
def test_the_wheel_holds_code_for_ampere_and_hopper_and_ptx_and_needs_no_driver():
    module = import_module("moe_core._cuda").__file__
    assert set(images_in(Path(module).read_bytes())) >= {("machine code", 80), ("machine code", 90), ("PTX", 90)}
    assert "libcud" not in subprocess.check_output(["ldd", module], text=True)


def test_a_required_extension_turns_the_fallback_into_a_failure(tmp_path):
    result = install_without_a_compiler(tmp_path, MOE_CORE_REQUIRE="cpu")
    assert result.returncode != 0
    assert "no-compiler" in result.stderr
