from playwright.sync_api import expect
from tones import sound, write_wav

from audio_moe_adapter.demo.server import demo_app


def test_a_chosen_or_recorded_clip_gets_an_answer_and_a_lane_for_each_expert(listener, open_page, tmp_path):
    page = open_page(demo_app(listener))
    page.fill("#choices", "<b>low</b>, high")
    page.set_input_files("#file", write_wav(tmp_path / "<i>a.wav", sound("low", seconds=2)))

    expect(page.locator("#probabilities")).to_contain_text("<b>low</b>")
    expect(page.locator("#name")).to_have_text("<i>a.wav")
    expect(page.locator("#lanes svg:not(.wave) rect")).to_have_count(8 * 25)
    expect(page.locator("#lanes svg:not(.wave) rect[opacity='0']")).to_have_count(4 * 25)

    (tmp_path / "bad.wav").write_text("no audio")
    page.set_input_files("#file", tmp_path / "bad.wav")
    expect(page.locator("#status")).to_contain_text("not audio")
    expect(page.locator("#result")).to_be_hidden()

    page.click("#record")
    expect(page.locator("#record")).to_contain_text("Stop")
    page.wait_for_timeout(700)
    page.click("#record")
    expect(page.locator("#name")).to_have_text("Your recording")
    expect(page.locator("#routing")).to_be_visible()
