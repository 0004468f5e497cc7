from collections import Counter
from io import BytesIO

import mido
import pytest
import soundfile
from music21 import converter, harmony, roman
from witness import notes_of, timed

import midilm
from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key
from midilm.music.piece import Meter
from midilm.text.progressions import progression_named

BAR = 1920


def texts(midi, kind):
    return [(tick, each.text) for track in midi.tracks for tick, each in timed(track) if each.type == kind]


def part(song, name):
    midi = song.to_midi()
    return [each for each in notes_of(midi) if midi.tracks[each.track].name == name]


def chord_of(symbol, key=Key(0, False)):  # noqa: B008
    return progression_named(symbol).chords_of(0, key, Meter(4, 4))[0]


@pytest.mark.parametrize(
    "symbol", "C Am7 F#dim C/E Bbmaj7 G7 Dm7b5 Ebaug Asus4 Dsus2 F6 Gm6 Bdim7 C9 Cadd9 G7b9 Am/G Amadd9 C7+".split()
)
def test_a_symbol_has_the_notes_that_music21_gives_it(symbol):
    theirs = harmony.ChordSymbol(symbol[0] + symbol[1:2].replace("b", "-") + symbol[2:])
    chord = chord_of(symbol)
    assert set(chord.pitch_classes) == {pitch.pitchClass for pitch in theirs.pitches}
    assert (chord.root, chord.bass) == (theirs.root().pitchClass, theirs.bass().pitchClass)


@pytest.mark.parametrize(
    ("numeral", "tonic"),
    [(each, "E") for each in "I ii7 IV V7 vi viio bVII V7/V iv".split()]
    + [(each, "g") for each in "i iv V VI III VII".split()],
)
def test_a_numeral_has_the_notes_that_music21_gives_it(numeral, tonic):
    chord = chord_of(numeral, Key.named(tonic, 0, tonic.islower()))
    assert set(chord.pitch_classes) == {pitch.pitchClass for pitch in roman.RomanNumeral(numeral, tonic).pitches}


@pytest.mark.parametrize(
    "text", ["Am F C G7", "am, f, c, g7", "Am - F - C - G7", "A-  F Cmaj G7", "| Amin | F | C | G7 |"]
)
def test_a_progression_reads_alike_however_it_is_typed(text):
    chords = [progression_named(text).chords_of(bar, Key(0, False), Meter(4, 4)) for bar in range(5)]
    assert [[chord[1:3] for chord in bar] for bar in chords] == [[(9, 1)], [(5, 0)], [(0, 0)], [(7, 2)], [(9, 1)]]


def test_chords_share_a_bar_by_its_beats():
    progression = progression_named("C G | % | C / / G | C F G")
    offsets = [[chord.offset for chord in progression.chords_of(bar, Key(0, False), Meter(4, 4))] for bar in range(4)]
    assert offsets == [[0, 48], [0, 48], [0, 72], [0, 48, 72]]


@pytest.mark.parametrize(
    ("chords", "key"),
    [
        ("Am F C G", "A minor"),
        ("Dm7 G7 Cmaj7", "C major"),
        ("Bb Gm Eb F", "Bb major"),
        ("Dm7 G7 Cmaj7 A7b9", "C major"),
        ("Dm7 Dm7 G7 G7 Cmaj7 Cmaj7 A7 A7", "C major"),
        ("Dm G7 C A7 Dm", "D minor"),
        ("Em7 A7 Dm7 G7", "C major"),
        ("C7 F7 C7 G7", "C major"),
        ("C E7 Am F G C", "C major"),
        ("Am Dm G7 C E7 Am", "A minor"),
        ("C C7 F G", "C major"),
        ("G E7 Am D7", "G major"),
    ],
)
def test_chords_give_the_key(chords, key):
    assert str(midilm.read_controls("music", chords=chords).key) == key


def test_the_accompaniment_keeps_to_the_chords(starter):
    song = starter.generate("pop in E major for piano, bass and flute", meter="4/4", chords="I bVI | iv V7", seed=1)
    tones, times = [{4, 8, 11}, {0, 4, 7}, {9, 0, 4}, {11, 3, 6, 9}], Counter()
    for note in part(song, "Piano") + part(song, "Bass"):
        times.update(note.pitch % 12 in tones[tick // 960 % 4] for tick in range(note.start, note.end, 20))
    assert times[True] / times.total() >= 0.85


@pytest.mark.parametrize("seed", range(3))
def test_grid_density_and_ranges_hold(starter, seed):
    controls = {
        "grid": "1/8,drums=1/8t",
        "density": "bass=sparse,flute=dense,drums=6",
        "ranges": {"flute": "C5-G5", "bass": "28-35"},
    }
    song = starter.generate("a tune for flute, bass and drums", meter="4/4", bars=6, seed=seed, **controls)

    for name, grid, onsets, pitches in [
        ("Flute", 240, [8], range(72, 80)),
        ("Bass", 240, [1, 2, 3], range(28, 36)),
        ("Drums", 160, [6], range(128)),
    ]:
        notes = part(song, name)
        assert all(each.start % grid == 0 and each.pitch in pitches for each in notes)
        assert all(len({each.start for each in notes if each.start // BAR == bar}) in onsets for bar in range(5))


def test_a_sections_style_adds_nothing_to_named_instruments(starter, tmp_path):
    (form := tmp_path / "form.toml").write_text('order = "a b"\n[a]\nbars = 2\n[b]\nbars = 2\nprompt = "funky"\n')
    assert sorted(starter.generate("for flute and harp", form=form, seed=1).piece.programs) == [46, 73]


def test_a_section_takes_from_the_pieces_band(starter, tmp_path):
    (form := tmp_path / "form.toml").write_text('order = "a b"\n[a]\nbars = 2\nprompt = "no drums"\n[b]\nbars = 2\n')
    piece = starter.generate("rock", form=form, seed=2).piece
    assert sorted(piece.programs) == [29, 33, 128]
    assert piece.note_bars[~piece.pitched].min() == 2


@pytest.mark.parametrize(("prompt", "some_are_alone"), [("an Irish reel", False), ("an Irish reel, solo", True)])
def test_a_lone_line_is_nudged_towards_company_unless_it_is_a_solo(starter, monkeypatch, prompt, some_are_alone):
    monkeypatch.setattr("midilm.composing.header._UNACCOMPANIED", 100)
    ensembles = [song.piece.programs for song in starter.generate([prompt] * 8, bars=1, seed=0)]
    assert any(len(each) == 1 and INSTRUMENTS[each[0]].role != "chords" for each in ensembles) == some_are_alone


def test_a_section_returns_and_is_marked(starter):
    midi = starter.generate("a folk tune for flute and guitar", meter="4/4", form="AABA", seed=1).to_midi()
    assert texts(midi, "marker") == [(0, "A"), (8 * BAR, "A"), (16 * BAR, "B"), (24 * BAR, "A")]

    def section(number):
        return {(n.track, n.pitch, n.start % (8 * BAR)) for n in notes_of(midi) if n.start // (8 * BAR) == number}

    shares = [len(section(0) & section(number)) / len(section(0)) for number in (1, 2, 3)]
    assert min(shares[0], shares[2]) > 0.7
    assert shares[1] < 0.4


@pytest.mark.parametrize(
    "text",
    [
        'prompt = "a ballad"\norder = "Verse refrain verse"\n'
        '[verse]\nbars = 4\nkey = "A minor"\ninstruments = ["piano"]\n'
        '[refrain]\nprompt = "grand, for piano and strings, in F major"\nbars = 2\n',
        '\ufeff[[section]]\r\nname = "verse"\r\nLength = 4\r\nKey = "Am"\r\ninstruments = "piano"\r\n[[section]]\r\n'
        'name = "refrain"\r\nbars = 2\r\nkey = "F"\r\ninstruments = "piano, strings"\r\n'
        '[[section]]\r\nname = "verse"\r\n',
    ],
)
def test_sections_in_a_file_have_their_own_length_key_and_instruments(starter, text, tmp_path):
    (tmp_path / "form.toml").write_text(text, "utf-8", newline="")
    song = starter.generate(form=tmp_path / "form.toml", meter="4/4", seed=1)
    midi = song.to_midi()

    assert texts(midi, "marker") == [(0, "verse"), (4 * BAR, "refrain"), (6 * BAR, "verse")]
    assert [(tick // BAR, each.key) for tick, each in timed(midi.tracks[0]) if each.type == "key_signature"] == [
        (0, "Am"),
        (4, "F"),
        (6, "Am"),
    ]
    assert {each.start // BAR for each in part(song, "Strings")} == {4, 5}
    assert len([each for each in midi.tracks[0] if each.type == "set_tempo"]) == 1


@pytest.mark.parametrize("bars", [1, 2, 4])
def test_a_loop_and_its_sound_are_exactly_as_long_as_asked(starter, bars, tmp_path):
    song = starter.generate(
        "a groove for bass, piano and drums", meter="4/4", tempo=120, bars=bars, loop=True, seed=bars
    )
    midi = song.to_midi()
    assert {timed(track)[-1][0] for track in midi.tracks} == {bars * BAR}
    assert {each.start // BAR for each in part(song, "Drums")} == set(range(bars))
    assert soundfile.info(midilm.read(song.to_bytes()).render(tmp_path / "loop.wav")).frames == bars * 2 * 48_000


def test_takes_differ_and_come_best_first(starter):
    takes = starter.generate("a sad tune for oboe and harp", bars=4, takes=4, seed=1)
    scores = [take.checks["score"] for take in takes]
    assert len({take.to_bytes() for take in takes}) == 4
    assert scores == sorted(scores, reverse=True)
    assert scores[0] > scores[-1]


def test_music_fits_its_own_prompt_better_than_another(starter):
    from midilm.composing.ranking import prompt_fits

    prompts = ["a slow sad waltz for piano", "fast rock for guitar, bass and drums"]
    pieces = [song.piece for song in starter.generate(prompts, bars=4, seed=1)]
    first, second = (prompt_fits((starter.model, starter.processor), prompt, pieces) for prompt in prompts)
    assert first[0] > first[1]
    assert second[1] > second[0]


def test_the_file_says_how_it_was_made(starter):
    midi = mido.MidiFile(
        file=BytesIO(starter.generate("étude ♭ for piano", bars=1, seed=7).to_bytes()), charset="utf-8"
    )
    facts = dict(text.split(": ", 1) for _, text in texts(midi, "text"))
    assert facts.pop("environment").startswith("midilm 0.")
    assert facts == {"prompt": "étude ♭ for piano", "seed": "7", "model": "starter", "options": '{"bars": 1}'}


def test_after_five_minutes_the_key_and_instruments_still_hold(starter):
    song = starter.generate("a piece in G major for flute and cello", meter="4/4", tempo=80, seconds=330, seed=1)
    assert all(sum(each.start >= 100 * BAR for each in part(song, name)) > 10 for name in ("Flute", "Cello"))
    assert str(converter.parse(midilm.Song(song.piece.excerpt(86, 110)).to_bytes()).analyze("key")) == "G major"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chords": "Am H7"}, "'H7' is not a chord"),
        ({"chords": "| |"}, "no chords"),
        ({"grid": "1/7"}, "not a grid"),
        ({"density": "thick"}, "not a density"),
        ({"ranges": "piano=G4-C2"}, "not a range"),
        ({"form": "AABA", "bars": 30}, "do not divide"),
        ({"form": "gone.toml"}, "neither a file"),
        ({"form": {"order": "a c", "a": {}}}, "names 'c'"),
        ({"form": {"a": {"mood": "sad"}}}, "unknown setting 'mood'"),
        ({"form": {"a": {"key": "H"}}}, "The section 'a'"),
        ({"form": {"bars": "8", "a": {}}}, "takes a number"),
        ({"form": {"order": ["a"] * 9, "a": {"prompt": "piano, 30 minutes"}}}, "over the limit"),
        ({"loop": True, "free": True}, "enforces nothing"),
        ({"takes": 0}, "from 1 to"),
    ],
)
def test_a_wrong_control_is_explained(starter, options, message):
    with pytest.raises(midilm.InputError, match=message):
        starter.generate("a tune for piano", **options)
