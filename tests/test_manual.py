import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import mido
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("packages/*/README.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readmes_song_command_works_twice_and_offline(tmp_path):
    program, *arguments = shlex.split(blocks(PAGES[0], "sh")[0].split("&&")[-1])
    command = [Path(sys.executable).with_name(Path(program).name), *arguments]
    for _ in range(2):
        subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})

    names = [[track.name for track in mido.MidiFile(path).tracks[1:]] for path in tmp_path.iterdir()]
    assert names == [["Piano", "Cello"]] * 2


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci/run").read_text().endswith(blocks(PAGES[0], "sh")[1])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.parent.name)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        exec(block, {})

    saved = re.findall(r'save\("(.*?)"\)', page.read_text())
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(saved)


def test_links_lead_somewhere():
    targets = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [target for target in targets if not target.exists()] == []


def test_links_to_sections_name_headings():
    for page in PAGES:
        for target, section in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page


def test_the_api_reference_is_current():
    assert runpy.run_path(ROOT / "scripts/api_reference.py")["reference"]() == (ROOT / "docs/api.md").read_text()


def test_a_packages_readme_has_no_link_that_would_break_on_pypi():
    assert [page for page in ROOT.glob("packages/*/README.md") if re.search(r"\]\((?!https)", page.read_text())] == []


def test_the_oldest_constraints_are_the_declared_floors():
    pinned = dict(re.findall(r"(.+)==(.+)", (ROOT / "constraints-oldest.txt").read_text()))
    for path in ROOT.glob("packages/*/pyproject.toml"):
        project = tomllib.loads(path.read_text())["project"]
        extras = [line for lines in project["optional-dependencies"].values() for line in lines]

        for requirement in map(Requirement, project["dependencies"] + extras):
            if not (ROOT / "packages" / requirement.name).exists():
                floor = next(each.version for each in requirement.specifier if each.operator == ">=")
                assert pinned[requirement.name] in (floor, f"{floor}.0")
