import json
import re
import subprocess
import zipfile
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import mido
import pytest
import soundfile
from playwright.sync_api import expect
from test_editing import band
from witness import changes_outside, notes_of

from midilm.studio.server import studio_app


@pytest.fixture
def address(served, starter):
    return served(studio_app(starter))


def download(page, kind, folder):
    with page.expect_download() as started:
        page.click(f"#get-{kind}")
    path = folder / f"{len(list(folder.iterdir()))}-{started.value.suggested_filename}"
    started.value.save_as(path)
    return path


def test_a_musicians_day(address, open_page, tmp_path):
    page = open_page(address)
    page.fill("#prompt", "a waltz in D minor for piano and cello, 8 bars <img src=x>")
    expect(page.locator("#understood")).to_contain_text("D minor")
    page.click("text=Write")
    expect(page.locator(".take:has(audio):has(.roll)")).to_have_count(3)
    expect(page.locator("#title")).to_contain_text("<img src=x>")

    best = download(page, "midi", tmp_path)
    page.locator(".take button").nth(1).click()
    first = download(page, "midi", tmp_path)
    assert first.read_bytes() != best.read_bytes()

    player = page.locator(".take audio").nth(1)
    player.evaluate("audio => audio.play()")
    expect(page.locator(".take .head").nth(1)).to_have_attribute("x1", re.compile(r"^[1-9]"))

    box = page.locator("#sheet").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 80)
    page.mouse.up()
    page.click("#tracks >> text=Cello")
    page.click("#infill button")
    expect(page.locator(".take").first).to_contain_text("bars 3–6")
    before, after = mido.MidiFile(first), mido.MidiFile(download(page, "midi", tmp_path))
    assert changes_outside(before, after, 2 * 1440, 6 * 1440, (2, 1)) == []
    assert notes_of(before) != notes_of(after)

    page.fill("#add", "flute")
    page.click("#accompany button")
    expect(page.locator("#tracks button")).to_have_text(["Piano", "Cello", "Flute"])
    page.click("#continue button")
    expect(page.locator("#summary")).to_contain_text("16 bars")

    assert zipfile.ZipFile(download(page, "stems", tmp_path)).namelist() == [
        "01-Piano.mid",
        "02-Cello.mid",
        "03-Flute.mid",
    ]
    assert soundfile.read(download(page, "audio", tmp_path))[0].std() > 0.01

    page.reload()
    expect(page.locator("#summary")).to_contain_text("16 bars")
    for _ in range(3):
        page.click("#undo")
    expect(page.locator("#undo")).to_be_disabled()
    assert download(page, "midi", tmp_path).read_bytes() == first.read_bytes()
    page.click("#forward")
    expect(page.locator(".take").first).to_contain_text("bars 3–6")


def test_two_tabs_keep_their_own_songs_and_names_stay_text(address, open_page, tmp_path):
    band(names=("<b onclick=x>Kontakt</b>", "Bass", "Drums")).save(tmp_path / "mine.mid")
    one, other = open_page(address), open_page(address)
    content = list((tmp_path / "mine.mid").read_bytes())
    file = "new File([new Uint8Array(bytes)], 'mine.mid')"
    dropped = one.evaluate_handle(
        f"bytes => {{ const t = new DataTransfer(); t.items.add({file}); return t }}", content
    )
    one.dispatch_event("body", "drop", {"dataTransfer": dropped})
    other.click("#examples >> text=jig")
    expect(one.locator("#tracks")).to_contain_text("<b onclick=x>Kontakt</b>")
    expect(other.locator("#summary")).to_contain_text("6/8")

    one.locator("#tracks button").first.click()
    one.select_option("#instrument", "harp")
    expect(one.locator("#tracks button").first).to_contain_text("harp")
    one.fill("#add", "kazoo")
    one.click("#accompany button")
    other.click("#continue button")

    expect(one.locator("#status")).to_contain_text("not an instrument")
    expect(other.locator("#summary")).to_contain_text("24 bars")
    assert list(download(one, "midi", tmp_path).read_bytes()) == content


def post(address, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return json.load(urlopen(Request(address, data, {"Content-Type": "application/json"})))


def test_an_old_song_is_still_there_whole(address, tmp_path, monkeypatch):
    monkeypatch.setattr("midilm.studio.shelf._OPEN_SONGS", 1)
    band().save(tmp_path / "a.mid")
    first = post(f"{address}/api/songs", (tmp_path / "a.mid").read_bytes())
    mapped = post(f"{address}/api/songs/{first['id']}/map", {"Piano": "harp"})

    assert urlopen(f"{address}/api/songs/{first['id']}/midi").read() == (tmp_path / "a.mid").read_bytes()
    assert json.load(urlopen(f"{address}/api/songs/{mapped['id']}")) == mapped


def test_a_form_over_http_never_reads_a_file(address, tmp_path):
    (tmp_path / "form.toml").write_text("[secret]\nbars = 1\n")
    assert "secret" not in str(
        post(f"{address}/api/generate", {"prompt": "piano", "bars": 1, "form": str(tmp_path / "form.toml")})
    )
    with pytest.raises(HTTPError) as refused:
        post(f"{address}/api/songs/unknown/infill", {"bars": "1"})
    assert "does not have that song" in json.load(refused.value)["error"]


def test_the_manuals_example_works(address, tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "studio.md").read_text()
    script = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)[-1].replace("http://127.0.0.1:7860", address)
    subprocess.run(["sh", "-e", "-c", script], cwd=tmp_path, check=True)
    assert notes_of(mido.MidiFile(tmp_path / "waltz.mid"))
