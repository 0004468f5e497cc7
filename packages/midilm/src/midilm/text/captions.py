"""Captions for pieces, worded in many ways."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from importlib.resources import files
from random import Random
from typing import NamedTuple

from midilm.music.description import Description
from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key
from midilm.music.piece import DRUMS

WORDS = {
    topic: {name: words.split(", ") for name, words in table.items()}
    for topic, table in tomllib.loads((files("midilm.text") / "wording.toml").read_text("utf-8")).items()
}

_ACCIDENTALS = {"#": ["#"] * 4 + [" sharp", "-sharp", "♯"], "b": ["b"] * 4 + [" flat", "-flat", "♭"], "": [""]}
_COUNTS = {2: "two", 3: "three", 4: "four"}
_COMPOUNDS = 0.3
_PATTERN_PROBABILITY = 0.55
_TERSE_PROBABILITY = 0.15
_MAX_NAMED_PATTERNS = 3

# Frequent patterns say little about a piece, so they are named less often than the others, whose weight is 1.
_PATTERN_WEIGHTS = {"backbeat": 0.15, "sustained chords": 0.4, "tambourine": 0.4, "cross stick": 0.5, "ride": 0.6}
_VERBS = {"with": "has", "without": "has no", "featuring": "features", "lasting": "lasts", "on": "is played on"}


class _Fact(NamedTuple):
    """One fact in three wordings: "D minor", "written in D minor", "the key is D minor"."""

    tag: str
    clause: str
    note: str


def listing(items: list[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)


def _words_up_to(topic: str, bpm: float) -> list[str]:
    return next((words for limit, words in WORDS[topic].items() if bpm <= int(limit)), [*WORDS[topic].values()][-1])


def _key_text(key: Key, random: Random) -> str:
    if abs(key.sharps) >= 5 and random.random() < 0.3:
        key = Key(key.sharps + (12 if key.sharps < 0 else -12), key.minor)
    spelled = random.choice(_ACCIDENTALS[key.tonic_name[1:]])
    return f"{key.tonic_name[0]}{spelled} {random.choice([key.mode] * 12 + [key.mode[:3]])}"


def _instrument_names(programs: tuple[int, ...], random: Random | None) -> list[str]:
    names = []
    for program, count in Counter(programs).items():
        own = INSTRUMENTS[program].names
        name = random.choice(own[:3]) if random and random.random() < 0.25 else own[0]
        if count in _COUNTS and program != DRUMS and not name.endswith("s") and name != "choir":
            name = f"{_COUNTS[count]} {name}s"
        names.append(name)
    return names


def _genres(metadata: Mapping[str, str]) -> list[str]:
    return [tag.strip() for tag in metadata.get("genre", "").lower().split(";") if tag.strip()]


def _with_article(phrase: str) -> str:
    if phrase.endswith("music") and not phrase.endswith("of music"):
        return phrase
    return f"{'an' if phrase[0].lower() in 'aeiou8' else 'a'} {phrase}"


def full_caption(facts: Description, metadata: Mapping[str, str], random: Random) -> str:
    """A caption that states every fact, in one of many wordings."""
    graded = [WORDS["mood"].get(facts.mood or ""), WORDS["energy"][facts.energy], WORDS["density"].get(facts.density)]
    adjectives = ", ".join(dict.fromkeys(random.choice(words) for words in graded if words))
    subject = _with_article(" ".join([adjectives, *_genres(metadata), random.choice(["piece", "tune", "composition"])]))

    stated = [
        (listing(_instrument_names(tuple(dict.fromkeys(facts.programs)), None)), ["for", "played by", "featuring"]),
        (facts.key, ["in", "in the key of", "written in"]),
        (facts.meter, ["in", "with a metre of"]),
        (f"{round(facts.tempo)} BPM", ["at", "with a tempo of"]),
        (f"{facts.bars} bar{'s' * (facts.bars != 1)}", ["lasting", "with a length of"]),
        (listing(list(facts.chords)), ["with the chords", "built on"]),
        (listing([WORDS["pattern"][pattern][0] for pattern in facts.patterns]), ["with", "featuring"]),
        (metadata.get("composer"), ["by", "composed by"]),
        (metadata.get("title") and f"“{metadata['title']}”", ["called", "titled"]),
    ]
    clauses = [f"{random.choice(leads)} {fact}" for fact, leads in stated if fact]
    random.shuffle(clauses)

    cut = random.randint(2, len(clauses))
    opening = f"{subject[0].upper()}{subject[1:]} {', '.join(clauses[:cut])}."
    return " ".join([opening, *(_as_sentence(clause, random) for clause in clauses[cut:])])


def _adjective(words: list[str], quality: str, random: Random) -> str:
    """One of these words, or a compound for their quality."""
    if random.random() >= _COMPOUNDS:
        return random.choice(words)
    halves = {topic: WORDS[topic][quality] for topic in ("cause", "effect") if quality in WORDS[topic]}
    topic, words = random.choice([*halves.items(), ("adjective", words)])
    return _framed(topic, random.choice(words), random)


def _subject(facts: Description, metadata: Mapping[str, str], random: Random) -> tuple[list[str], list[str]]:
    """Some adjectives, and some words for the kind of piece."""
    mode = facts.key.mode if facts.key else ""
    choices = [
        (0.55, WORDS["mood"].get(facts.mood or ""), mode),
        (0.15, WORDS["mood"].get(facts.mood or ""), mode),
        (0.4 if facts.energy != "moderate" else 0.15, WORDS["energy"][facts.energy], facts.energy),
        (0.45, WORDS["density"].get(facts.density), facts.density),
        (0.35, _words_up_to("tempo", facts.tempo), ""),
    ]
    drawn = (_adjective(words, quality, random) for odds, words, quality in choices if words and random.random() < odds)
    adjectives = list(dict.fromkeys(drawn))
    random.shuffle(adjectives)

    return adjectives, _sample_genre_words(metadata, random)


def _sample_genre_words(metadata: Mapping[str, str], random: Random) -> list[str]:
    """Return words for the kind of piece. The last genre is the most specific, so it is named most often."""
    genres = _genres(metadata)
    named_genres = [genre for genre in genres if random.random() < (0.9 if genre == genres[-1] else 0.4)]
    words = list(dict.fromkeys(random.choice(WORDS["genre"].get(genre, [genre])) for genre in named_genres))
    if not words or (" " not in words[-1] and random.random() < 0.3):
        words.append(random.choice(WORDS["noun"]["any"]))
    return words


def _sample_pattern_facts(patterns: Sequence[str], random: Random) -> list[_Fact]:
    """Return no fact, or one that names some of `patterns`."""
    if not patterns or random.random() >= _PATTERN_PROBABILITY:
        return []

    weights = [_PATTERN_WEIGHTS.get(pattern, 1) for pattern in patterns]
    named_patterns = dict.fromkeys(random.choices(patterns, weights, k=random.randint(1, _MAX_NAMED_PATTERNS)))
    phrases = [random.choice(WORDS["pattern"][pattern]) for pattern in named_patterns]
    if random.random() < 0.3:
        phrases = [phrase.removeprefix("a ").removeprefix("an ") for phrase in phrases]
    tag = random.choice([", ".join, listing, listing])(phrases)
    clause = f"{random.choice(['with', 'with', 'with', 'featuring', 'built on', 'driven by'])} {tag}"
    return [_Fact(tag, clause, _framed("pattern", tag, random))]


def _framed(topic: str, text: str, random: Random) -> str:
    return random.choice(WORDS["frame"][topic]).format(text)


def _clauses(
    facts: Description, metadata: Mapping[str, str], detail: float, stated: Set[str], random: Random
) -> list[_Fact]:
    """Some of the facts. `detail` is about the odds of each."""
    clauses = []

    # Lengths, chords and titles are full of numbers and notes, from among which a tempo and a key must be picked.
    asides = 4 if "tempo" in stated else 1

    def maybe(odds: float, tag: str, *frames: str, topic: str = "") -> None:
        if tag and (random.random() < odds or topic in stated):
            clause = random.choice(frames).format(tag)
            clauses.append(_Fact(tag, clause, _framed(topic, tag, random) if topic else clause))

    names = _instrument_names(facts.programs, random)
    random.shuffle(names)
    solo = ["for solo {}", "for {} alone"] if len(facts.programs) == 1 else []
    frames = "for {}", "for {}", "with {}", "on {}", "played by {}", "featuring {}", *solo
    maybe(0.25 + detail, listing(names), *frames, topic="instruments")

    if facts.key:
        if random.random() < 0.1:
            maybe(detail, f"{facts.key.mode} key", "in a {}")
        else:
            key = _key_text(facts.key, random)
            maybe(detail, key, "in {}", "in {}", "in the key of {}", "written in {}", topic="key")
        chords = random.choice([" ".join, " - ".join, listing])(list(facts.chords))
        maybe(asides * detail / 10, chords, "over the chords {}", "with the progression {}", "built on {}")
        maybe(0.22, random.choice(WORDS["scene"][facts.mood or ""]), "{}")
    for quality in (facts.key.mode if facts.key else "", facts.energy, facts.density):
        maybe(0.13, random.choice(WORDS["manner"].get(quality, [""])), "{}")

    meter = random.choice([str(facts.meter)] * 3 + [f"{facts.meter} time"] + WORDS["meter"].get(str(facts.meter), []))
    is_even = facts.meter.numerator in (2, 4)
    maybe(detail if is_even else 0.2 + detail, meter, "in {}", "in {}", "with a metre of {}", topic="meter")

    bpm = random.choice(["{} BPM", "{} bpm", "{}bpm", "{} beats per minute"]).format(round(facts.tempo))
    maybe(detail * 0.7, bpm, "at {}", "at {}", "with a tempo of {}", topic="tempo")
    maybe(0.12, random.choice(_words_up_to("marking", facts.tempo)), "{}", "marked {}", "played {}")

    minutes = random.choice([str(max(2, round(facts.seconds / 60))), "two", "three", "four", "five"])
    lengths = [f"{facts.bars} bars", f"{facts.bars} measures", f"{round(facts.seconds)} seconds", f"{minutes} minutes"]
    length = random.choice(lengths)
    maybe(asides * detail / 6, length, "{} long", "lasting {}", "with a length of {}")
    maybe(0.03 * (DRUMS not in facts.programs), "no drums", "with {}", "without drums")
    maybe(0.25, "".join(metadata.get("composer", "").split()[-1:]), "by {}", "in the style of {}", "like {}")

    # A title's key is no longer that of a transposed example.
    title = metadata.get("title", "")
    has_key = re.search(r"(?i)major|minor|\bin [a-g][b#]?\b", title)
    maybe(0 if has_key else asides * 0.06, title[:40], "called {}", "titled {}")

    return clauses


def _as_sentence(clause: str, random: Random) -> str:
    first, _, rest = clause.partition(" ")
    predicate = f"{_VERBS[first]} {rest}" if first in _VERBS else f"is {clause}"
    return f"{random.choice(['It', 'The piece', 'The music'])} {rest if first == 'that' else predicate}."


def _loose_note(parts: list[str], random: Random) -> str:
    """The parts in any order, between any marks, and perhaps among words that say nothing."""
    random.shuffle(parts)
    note = random.choice([", ", ", ", ". ", "; ", " - ", " | ", " / ", " and ", " "]).join(parts)
    opening, closing = (random.choice(WORDS["frame"][end]) * (random.random() < 0.4) for end in ("opening", "closing"))
    return f"{opening} {note}{random.choice(['', '', '.', '!', '?'])} {closing}".strip()


def random_caption(
    facts: Description, metadata: Mapping[str, str], random: Random, stated: Set[str] = frozenset()
) -> str:
    """A caption that says some of the facts, as a phrase, a request, sentences, a list of tags or a loose note.

    Those of "tempo", "meter" and "instruments" that are in `stated` are always said. A caption that must give the
    tempo is there to teach reading, so it also has more detail, and more asides.
    """
    adjectives, kinds = _subject(facts, metadata, random)
    detail = random.choice([0.5, 0.85, 0.85] if "tempo" in stated else [0.1, 0.5, 0.5, 0.85])
    clauses = _clauses(facts, metadata, detail, stated, random)
    if not stated and "genre" in metadata and random.random() < _TERSE_PROBABILITY:
        adjectives = adjectives[: random.randint(0, 1)]
        clauses = []
    clauses += _sample_pattern_facts(facts.patterns, random)
    random.shuffle(clauses)
    subject = " ".join([random.choice([", ", " ", " and "]).join(adjectives), *kinds]).strip()
    phrases = [each.clause for each in clauses]

    if random.random() < 0.5:
        kind = [_framed("subject", subject, random)] if not clauses or random.random() < 0.85 else []
        return _loose_note([*kind, *(each.note for each in clauses)], random)

    style = random.random()
    if style < 0.2:
        return ", ".join([subject, *(each.tag for each in clauses)])
    if style < 0.35 and phrases:
        opening = random.choice(["This is {}", "Here is {}", "{}"]).format(_with_article(subject))
        rest = [_as_sentence(phrase, random) for phrase in phrases[1:]]
        return " ".join([f"{opening[0].upper()}{opening[1:]} {phrases[0]}.", *rest])

    frame = random.choice(["{}"] * 10 + ["write {}", "make me {}", "I want {}", "compose {}", "something like {}"])
    subject = _with_article(subject) if frame != "{}" or random.random() < 0.65 else subject
    return frame.format(f"{subject} {random.choice([' ', ' ', ', ']).join(phrases)}".strip())
