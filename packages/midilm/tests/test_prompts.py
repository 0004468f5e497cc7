import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midilm import InputError, read_controls
from midilm.text.transposing import transpose_caption

BLUES_BAND = ["electric guitar", "piano", "bass", "drums"]
TWELVE_BARS = {"instruments": BLUES_BAND, "mode": "major"}
TWELVE_BARS["chords"] = "I7 | I7 | I7 | I7 | IV7 | IV7 | I7 | I7 | V7 | IV7 | I7 | I7"


def understood(prompt, **flags):
    return read_controls(prompt, **flags).as_dict()


@pytest.mark.parametrize(
    ("prompt", "key"),
    [
        ("a nocturne in Bb minor", "Bb minor"),
        ("F♯m, dark", "F# minor"),
        ("in b minor", "B minor"),
        ("in bb major", "Bb major"),
        ("E-flat major fanfare", "Eb major"),
        ("c sharp minor etude", "C# minor"),
        ("A flat major, gentle", "Ab major"),
        ("key of F, quiet", "F major"),
        ("Sonata in G for two", "G major"),
        ("142 BPM, C#m, dark", "C# minor"),
        ("the major key with three flats, horn solo", "Eb major"),
        ("I wanted C major, but make it A minor instead", "A minor"),
        ("salsa, gm, loud", "G minor"),
        ("Key: Am", "A minor"),
        ("something in a minor", "A minor"),
        ("A minor waltz", "A minor"),
        ("in G# major", "Ab major"),
        ("in D dorian", "D minor"),
        ("A major disaster unfolds, in C minor", "C minor"),
        ("A major disaster unfolds", None),
        ("a minor inconvenience", None),
        ("lost in a forest", None),
        ("Lost In A Forest", None),
        ("in a flat landscape", None),
        ("I am happy at 3 am", None),
        ("an R&B tune over Am F C G", None),
        ("in a minor key", None),
        ("not in D minor but in G major", "G major"),
        ("clarinet in A, D major", "D major"),
        ("in a sharp, angular style", None),
        ("in A Clockwork Orange style", None),
    ],
)
def test_keys(prompt, key):
    assert understood(prompt).get("key") == key


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a minor-key tune", {"mode": "minor"}),
        ("120bpm", {"tempo": 120}),
        ("slow, ♩ = 97", {"tempo": 97}),
        ("ninety-six beats per minute", {"tempo": 96}),
        ("tempo 112, eight bars", {"tempo": 112, "bars": 8}),
        ("120-130 BPM", {"tempo_range": [120, 130]}),
        ("Andante", {"tempo_range": [76, 104]}),
        ("allegro moderato", {"tempo_range": [104, 120]}),
        ("a waltz", {"meter": "3/4"}),
        ("a waltz in 5/4", {"meter": "5/4"}),
        ("in six-eight time", {"meter": "6/8"}),
        ("cut time", {"meter": "2/2"}),
        ("a 24/7 diner with 1/16 notes", {}),
        ("a 12-bar blues, twenty-four bars", {"bars": 24, **TWELVE_BARS}),
        ("30 seconds", {"seconds": 30}),
        ("45s", {"seconds": 45}),
        ("80s arcade music", {}),
        ("2 minutes and 10 seconds", {"seconds": 130}),
        ("a minute and a half", {"seconds": 90}),
        ("1:15 long", {"seconds": 75}),
        ("rain on a window", {}),
        ("not in a minor key", {}),
        ("dotted quarter = 60 in 6/8", {"tempo": 90, "meter": "6/8"}),
        ("120,5 bpm", {"tempo": 120.5}),
        ("under 100 bpm", {"tempo_range": [70, 99]}),
        ("1/2 tempo feel, in 4/4", {"meter": "4/4"}),
        ("3+3+2/8", {"meter": "8/8"}),
        ("6/9 chords, released 12/25", {}),
        ("a 12-bar blues, 2 minutes", {"seconds": 120, **TWELVE_BARS}),
        ("4 bar intro then 16 bar verse", {"bars": 20}),
        ("a 30s jingle", {"seconds": 30}),
        ("one and a half minutes", {"seconds": 90}),
        ("three quarter time", {"meter": "3/4"}),
        ("anything but piano", {"without": ["piano"]}),
        ("a six-eight shanty @174", {"meter": "6/8", "tempo": 174}),
        ("three beats to the bar, a dozen bars", {"meter": "3/4", "bars": 12}),
        ("tempo one-forty", {"tempo": 140}),
        ("swing at a hundred and sixty", {"tempo": 160}),
        ("phonk, 130, dark", {"tempo": 130}),
        ("G major 64 bars at ten", {"key": "G major", "bars": 64}),
        ("the relative minor of C major", {"key": "A minor"}),
        ("leave the drums out", {"without": ["drums"]}),
        ("a piano trio of piano, bass and drums", {"instruments": ["piano", "bass", "drums"]}),
        ("two dozen bars", {"bars": 24}),
        ("three quarter-note beats to a bar", {"meter": "3/4"}),
        ("techno / 132 / dark", {"tempo": 132, "instruments": ["synth", "synth pad", "synth bass", "drums"]}),
        ("leave the piano out of it, it doesn't need drums", {"without": ["piano", "drums"]}),
        ("2m30s", {"seconds": 150}),
        ("a fast food commercial, played on repeat", {}),
    ],
)
def test_tempo_metre_and_length(prompt, expected):
    assert understood(prompt) == expected


@pytest.mark.parametrize(
    ("prompt", "instruments"),
    [
        ("String Quartet", ["violin", "violin", "viola", "cello"]),
        ("A string quartet. I have violin, violin, viola and cello", ["violin", "violin", "viola", "cello"]),
        ("two flutes, slowly: flute and flute", ["flute", "flute"]),
        ("string quartet without viola", ["violin", "violin", "cello"]),
        ("two flutes and a harp", ["flute", "flute", "harp"]),
        ("guitar duet", ["acoustic guitar", "acoustic guitar"]),
        ("flute and fiddle duet", ["flute", "violin"]),
        ("electric guitar and bass guitar; the guitar leads", ["electric guitar", "bass"]),
        ("rock with guitar", ["overdriven guitar"]),
        ("piano, no drums or bass", ["piano"]),
        ("no drums, just piano", ["piano"]),
        ("no bass, drums or guitar, only organ", ["church organ"]),
        ("drumless synth", ["synth"]),
        ("a four-voice fugue for harpsichord", ["harpsichord"]),
        ("a sharp, organic sound", None),
        ("a B major piano etude", ["piano"]),
        ("we have a drummer so don't add drums. Harp.", ["harp"]),
        ("harp, steer clear of synths, no beat from drums", ["harp"]),
        ("piano like Satie, through minor keys", ["piano"]),
        ("no drums, piano and cello, in C or G", ["piano", "cello"]),
        ("no drums, just piano or harp", ["piano", "harp"]),
        ("piano w/o bass; drums are not needed", ["piano"]),
        ("harp, neither drums nor bass", ["harp"]),
        ("not only piano but also cello", ["piano", "cello"]),
        ("first violin and second violin", ["violin", "violin"]),
        ("distorted gtr bass drums", ["distorted guitar", "bass", "drums"]),
        ("808s and hi-hats", ["synth bass", "drums"]),
        ("piano with bell-like tones, melody in the bass", ["piano"]),
        ("guitar with nylon strings", ["classical guitar"]),
        ("a ballad for piano and sunsets, for harp and bedtime", ["piano", "harp"]),
        ("a swaggering Rock riff", ["overdriven guitar", "bass", "drums"]),
        ("hard-rock, no drums", ["distorted guitar", "picked bass"]),
        ("rock with drums", ["overdriven guitar", "bass", "drums"]),
        ("rock with a long solo", ["overdriven guitar", "bass", "drums"]),
        ("not rock, but jazz", ["tenor sax", "piano", "acoustic bass", "drums"]),
        ("jazz for flute", ["flute"]),
        ("less rock, more jazz", ["tenor sax", "piano", "acoustic bass", "drums"]),
        ("jazz with an alto sax solo", ["piano", "acoustic bass", "drums", "alto sax"]),
        ("a jazz piece with a tempo of 125 BPM, for drums", ["drums"]),
        ("sustained string chords", ["strings"]),
        ("a twelve string guitar", ["acoustic guitar"]),
        ("hip hop with heavy bass", ["electric piano", "drums", "bass"]),
        ("pop song with vocals", ["piano", "electric guitar", "bass", "drums", "voice"]),
        ("funk for bass and drums", ["bass", "drums"]),
        ("rock ballad, no electric guitar", ["piano", "bass", "drums"]),
        ("liquid drum and bass", ["synth", "synth pad", "synth bass", "drums"]),
        ("classic rock to drive to, for a solo trip", ["overdriven guitar", "bass", "drums"]),
        ("a jig for piano, titled “Horn Dance”", ["piano"]),
        ("acoustic rock", ["acoustic guitar", "acoustic bass", "drums"]),
    ],
)
def test_instruments(prompt, instruments):
    assert understood(prompt).get("instruments") == instruments


@pytest.mark.parametrize(
    "prompt",
    [
        "unaccompanied jazz",
        "solo jazz",
        "a jazz duo",
        "no rock or pop, a lullaby",
        "no techno or EDM please",
        "no rock, jazz or pop",
        "not a heavy metal song",
        "nothing like hard rock",
        "non-electronic",
        "to rock the baby, like rain on a metal roof",
        "boats rock gently",
        "I'm in a funk, with the Monday blues",
        "a song for my pop",
    ],
)
def test_a_style_that_is_not_meant_or_is_played_alone_brings_no_band(prompt):
    assert understood(prompt) == {}


def test_a_styles_tempo_and_band_give_way_to_what_is_stated():
    assert understood("slow-burning techno")["tempo_range"] == [120, 136]
    assert understood("slow techno")["tempo_range"] == [56, 80]
    assert understood("rock", density="flute=4")["instruments"] == ["overdriven guitar", "bass", "drums", "flute"]


def test_drums_that_only_accompany_leave_the_rest_to_the_model():
    assert read_controls("a march with drums").ensemble.open
    assert read_controls("bass-heavy trap").ensemble.open
    assert not read_controls("a drum solo").ensemble.open


def test_flags_win_even_over_mistakes_in_the_prompt():
    flags = {"key": "f#m", "tempo": 77, "meter": "6/8", "instruments": "Violin, violin,french_horn", "seconds": 9}
    assert understood("8 bars of 4/5 in C major at 999 bpm on kazoo", **flags) == {
        **flags,
        "key": "F# minor",
        "instruments": ["violin", "violin", "french horn"],
    }


@pytest.mark.parametrize(
    ("prompt", "flags", "message"),
    [
        (" \n", {}, "empty"),
        ("la " * 1000, {}, "over the limit"),
        ("in 4/5", {}, "4/5 is not a possible metre"),
        ("x", {"meter": "0/4"}, "not a possible metre"),
        ("x", {"meter": "quick"}, "not a metre"),
        ("x", {"key": "H minor"}, "not a key"),
        ("x", {"instruments": "piano,chello"}, "Did you mean cello"),
        ("a duet for piano and zorblax", {}, "'zorblax' is not an instrument"),
        ("piano and chello", {}, "Did you mean cello"),
        ("1 hour at 400 bpm in 1/4", {}, "over 2000 bars"),
        ("x", {"meter": (3, 4)}, "takes text"),
        ("happy kazoo music", {}, "'kazoo' is not an instrument"),
        ("for 20 violins", {}, "channels for 15"),
        ("at 2000 bpm", {}, "out of range"),
        ("0 bars", {}, "out of range"),
        ("x", {"tempo": float("nan")}, "out of range"),
        ("x", {"bars": 4, "seconds": 4}, "not both"),
        ("x", {"free": True, "key": "C"}, "enforces nothing"),
    ],
)
def test_mistakes_are_named(prompt, flags, message):
    with pytest.raises(InputError, match=message):
        read_controls(prompt, **flags)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A calm song in the key of Bb major.", "A calm song in the key of C major."),
        ("Sad, in A minor.", "Sad, in B minor."),
        ("A happy tune.", "A happy tune."),
        ("In C major, moving through C, G and Am.", None),
        ("A minor masterpiece.", None),
        ("in the key of g", None),
    ],
)
def test_a_caption_is_transposed_only_when_it_stays_true(caption, expected):
    assert transpose_caption(caption, 2) == expected


WORDS = "in for and with no not major minor flat sharp C F# Bb bpm bars seconds minutes time piano two violins drums"
NUMBERS = st.one_of(st.integers(-5, 500), st.sampled_from(["3/4", "0/0", "7/9", "1:30", "1e9", "٣", "²", "9" * 400]))
JUMBLES = st.lists(st.one_of(st.sampled_from(WORDS.split()), NUMBERS.map(str), st.text(max_size=3)), max_size=12)


@settings(max_examples=400)
@given(JUMBLES, st.sampled_from([" ", "-", ", ", ""]))
def test_any_text_gives_controls_or_one_line_that_says_why_not(words, separator):
    try:
        said = str(read_controls(separator.join(words)))
    except InputError as error:
        said = str(error)
    assert len(said.splitlines()) == 1


@settings(max_examples=200)
@given(
    st.tuples(st.sampled_from(["C", "F#", "Bb", "E"]), st.sampled_from(["major", "minor"])).map(" ".join),
    st.integers(20, 400),
    st.sampled_from(["2/2", "3/4", "4/4", "5/4", "6/8", "7/8", "12/8"]),
    st.lists(st.sampled_from(["piano", "cello", "flute", "trumpet", "harp"]), min_size=1, max_size=3, unique=True),
    st.integers(1, 300),
    st.permutations(range(5)),
    st.sampled_from([str, str.upper, str.title]),
    st.sampled_from([" ", ", ", "\n", "  "]),
)
def test_stated_facts_are_read_in_any_order_case_and_spacing(key, bpm, meter, names, bars, order, case, separator):
    clauses = [f"in {key}", f"at {bpm} bpm", f"in {meter}", f"for {' and '.join(names)}", f"lasting {bars} bars"]
    controls = read_controls(case(separator.join(["a piece", *(clauses[index] for index in order)])))
    assert controls.as_dict() == {"key": key, "tempo": bpm, "meter": meter, "instruments": names, "bars": bars}


@pytest.mark.parametrize(
    ("prompt", "tempo"), [("a jazz ballad", (60, 92)), ("a ballad, but fast", (126, 168)), ("pop, not a ballad", None)]
)
def test_a_ballad_is_slow_unless_the_prompt_says_otherwise(prompt, tempo):
    assert read_controls(prompt).tempo == tempo


@pytest.mark.parametrize(
    ("prompt", "held"),
    [("Sustained strings", True), ("a pad, long held chords", True), ("a pad, no long notes", False), ("a pad", False)],
)
def test_held_notes_are_read_unless_they_are_ruled_out(prompt, held):
    assert read_controls(prompt).held == held
