"""The words for instruments and groups of them. Hyphens count as spaces."""

from midilm.music.instruments import INSTRUMENTS, PROGRAM_NAMED
from midilm.text.styles import STYLES

_GROUPS = {
    "string quartet": "violin, violin, viola, cello",
    "string trio": "violin, viola, cello",
    "string quintet": "violin, violin, viola, viola, cello",
    "piano trio": "piano, violin, cello",
    "piano quartet": "piano, violin, viola, cello",
    "piano quintet": "piano, violin, violin, viola, cello",
    "wind quintet|woodwind quintet": "flute, oboe, clarinet, french horn, bassoon",
    "woodwinds|woodwind|wind ensemble|woodwind quartet|wind quartet": "flute, oboe, clarinet, bassoon",
    "brass quintet|brass band": "trumpet, trumpet, french horn, trombone, tuba",
    "brass quartet": "trumpet, trumpet, french horn, trombone",
    "saxophone quartet|sax quartet": "soprano sax, alto sax, tenor sax, baritone sax",
    "continuo|basso continuo": "harpsichord, cello",
    "satb|satb choir|soprano, alto, tenor and bass": "choir",
}

_SLANG = {
    "keys": "electric piano",
    "flautist|flutist": "flute",
    "pianist": "piano",
    "violinist": "violin",
    "cellist": "cello",
    "808|808 bass": "synth bass",
    "kick|brushes|hihat|breakbeat|claps|rimshot|timbales": "drums",
}

# These are only what is usual, so instruments that the prompt names take their place.
_USUAL_GROUPS = {
    "jazz trio|jazz piano trio": "piano, acoustic bass, drums",
    "jazz quartet|jazz band|jazz combo": "tenor sax, piano, acoustic bass, drums",
    "big band": "trumpet, trombone, alto sax, piano, acoustic bass, drums",
    "rock band|power trio|metal band|punk band": "overdriven guitar, bass, drums",
    "marching band": "piccolo, clarinet, trumpet, trombone, tuba, drums",
    "orchestra": "flute, oboe, french horn, violin, strings, cello",
}


def _programs_by_name(groups: dict[str, str]) -> dict[str, list[int]]:
    return {
        name: [PROGRAM_NAMED[member] for member in members.split(", ")]
        for names, members in groups.items()
        for name in names.split("|")
    }


USUAL = _programs_by_name(_USUAL_GROUPS)
NAMED = {name.replace("-", " "): [program] for name, program in PROGRAM_NAMED.items()}
NAMED |= _programs_by_name(_GROUPS | _SLANG) | USUAL

ABBREVIATIONS = {"gtr": "guitar", "pno": "piano", "vln": "violin", "vox": "vocals", "perc": "percussion"}
ABBREVIATIONS |= {"elec": "electric", "w/o": "without", "w/": "with "}

_TRACK_WORDS = {
    "drums": "kit drm hat hats hh tom toms ride crash cymbal clap shaker cowbell beat beats bd sd ezdrummer battery",
    "piano": "pf pn pianos klavier steinway grand",
    "electric piano": "ep wurli",
    "guitar": "gt git guit gitarre guitare guitarra chitarra",
    "bass": "bs sub basse bajo",
    "violin": "vl vn vlns violino violine violon",
    "viola": "vla",
    "cello": "vc vlc",
    "double bass": "cb",
    "strings": "str strs string",
    "flute": "fl flauto flöte flûte",
    "oboe": "ob",
    "clarinet": "cl clar",
    "bassoon": "bsn fagotto",
    "french horn": "hn",
    "trumpet": "tpt trp",
    "trombone": "tbn",
    "voice": "voc bgv bv alto tenor baritone mezzo",
    "timpani": "timp",
    "synth": "syn arp",
}
IN_TRACK_NAMES = {word: name for name, words in _TRACK_WORDS.items() for word in words.split()}

# What a bare name means beside these words.
IN_CONTEXT = {
    "guitar": {
        "nylon": "classical guitar",
        "metal|punk": "distorted guitar",
        "rock|grunge": "overdriven guitar",
        "funky?|disco|blues": "electric guitar",
    },
    "bass": {"jazzy?|swing|bluegrass": "acoustic bass", "viola|cello": "double bass", "techno|synthwave": "synth bass"},
    "organ": {"rock|jazzy?|funky?|blues|soul|gospel|reggae": "hammond organ"},
}

# Ruling out one of these rules out its whole family.
FAMILIES = {"piano": range(6), "organ": range(16, 21), "guitar": range(24, 32), "bass": range(32, 40)}
FAMILIES |= {"strings": range(40, 52), "brass": range(56, 64), "sax": range(64, 68), "synth": range(80, 104)}
FAMILIES |= dict.fromkeys(["vocals", "vocal", "voice", "voices"], range(52, 55)) | {"saxophone": range(64, 68)}

# Real instruments that General MIDI has nothing like.
MISSING = "kazoo|theremin|didgeridoo|hurdy gurdy|vuvuzela|alphorn|tabla|gamelan|handpan|ondes martenot|musical saw"


def instrument_names() -> list[str]:
    """A line for each instrument and group, with all the names that it goes by."""
    others = _GROUPS | _USUAL_GROUPS | _SLANG
    lines = [", ".join(instrument.names) for instrument in INSTRUMENTS]
    lines += [f"{names.replace('|', ', ')}: {members}" for names, members in others.items()]
    lines += ["", "Where no instrument is named, a style brings its band:"]
    return lines + [f"{style.words}: {style.band}" for style in STYLES]
