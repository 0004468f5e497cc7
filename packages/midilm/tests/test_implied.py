import pytest

import midilm
from midilm.music.chords import find_chords
from midilm.text.forms import read_form
from midilm.text.sections import plan_sections


@pytest.mark.parametrize(
    ("prompt", "chords"),
    [
        ("a one-chord funk vamp", "I"),
        ("gloomy techno that stays on one chord", "i"),
        ("a drone on F#, in a minor key", "F#m"),
        ("a drone on D in 3/4", "D"),
        ("a one-chord dorian groove", "i"),
        ("a happy one-chord song, nothing melancholy", "I"),
        *((each, None) for each in ("a waltz that ends on a single chord", "don't stay on one chord")),
        *((each, None) for each in ("a vamp on a marimba", "a vamp on A minor and G", "a drone on A, in D minor")),
        *((each, None) for each in ("drone footage", "just one chord per bar", "not a one-chord song", "a slow blues")),
    ],
)
def test_a_prompt_may_ask_for_a_single_chord(prompt, chords):
    assert midilm.read_controls(prompt).as_dict().get("chords") == chords


def test_given_chords_win_over_implied_ones():
    assert str(midilm.read_controls("a twelve-bar blues", chords="C F").chords) == "C | F"


def test_a_twelve_bar_blues_has_its_changes(starter):
    piece = starter.generate("a twelve-bar blues in E", seed=0).piece
    roots = [chords[0].root for chords in find_chords(piece)]
    assert sum(found == due for found, due in zip(roots, [4, 4, 4, 4, 9, 9, 4, 4, 11, 9, 4, 4], strict=True)) >= 10


@pytest.mark.parametrize(
    ("prompt", "loudness"),
    [
        ("a soft piano piece", "soft"),
        ("a very quiet duet for flute and harp", "very soft"),
        ("a loud rock song", "loud"),
        ("Fortissimo!", "very loud"),
        ("a waltz for harp, played softly", "soft"),
        ("quiet background music, never loud", "soft"),
        *((each, None) for each in ("a lullaby, no sudden loud noises", "avoid loud passages", "mezzo forte")),
        *((each, None) for each in ("a lullaby with a loud ending", "keep the drums quiet", "soft pads under a lead")),
        *((each, None) for each in ("nothing harsh, loud or fast", "it shouldn't be played loud", "sing out loud")),
        *((each, None) for each in ("soft rock", "sax and soft drums", "starts quiet, ends loud", "not too loud")),
    ],
)
def test_loudness_is_read_where_it_is_about_the_whole_piece(prompt, loudness):
    assert midilm.read_controls(prompt).loudness == loudness


def test_quiet_songs_are_softer_than_loud_ones(starter):
    quiet, loud = (
        [
            song.piece.notes["velocity"].mean()
            for song in starter.generate([f"a {word} piano piece"] * 6, bars=2, seed=0)
        ]
        for word in ("quiet", "loud")
    )
    assert max(quiet) < 64 < 90 < min(loud)


@pytest.mark.parametrize(
    ("prompt", "leads"),
    [
        ("an accordion solo backed by violin", {21}),
        ("harp carries the tune, accompanied by viola", {46}),
        ("flute, with the melody on the guitar", {25}),
        ("a tune for guitar and flute", set()),
        ("piano, lead guitar, bass and drums", {29}),
        ("flute with piano, melody in the flute", set()),
        ("trumpet and piano accompanied by bass", set()),
        ("sax with a short drum solo", set()),
    ],
)
def test_a_prompt_may_say_who_has_the_tune(prompt, leads):
    assert midilm.read_controls(prompt).ensemble.leads == leads


def test_each_section_of_a_blues_has_all_twelve_bars_and_the_lead():
    _, sections = plan_sections(read_form("AAB"), "a twelve-bar blues, harp accompanied by viola", {})
    assert [(each.controls.bars, each.controls.ensemble.leads) for each in sections.values()] == [(12, {46})] * 2


def test_a_sections_blues_is_in_the_pieces_key(tmp_path):
    (path := tmp_path / "form.toml").write_text('order = "solo"\n[solo]\nprompt = "a twelve-bar blues"\n')
    controls = plan_sections(read_form(path), "a song in A minor", {})[1]["solo"].controls
    assert (str(controls.key), str(controls.chords)[:7]) == ("A minor", "i7 | i7")
