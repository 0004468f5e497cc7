"""The words in WordNet with which someone might describe music, and the words that mean much the same."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# WordNet's numbers for its groups of senses: adjectives that are not merely "relating to" a thing, nouns for
# feelings, and verbs of the body, of emotion, of motion and of weather.
_GROUPS = {"adj": {0}, "noun": {12}, "verb": {29, 37, 38, 43}}

# Its marks for a pointer to a similar adjective, and to a broader noun or verb.
_NEAR = {"&", "@"}

# Words that WordNet lacks in these senses or groups.
_INFORMAL = {
    "gloomy sorrowful": "emo dirge depressive melancholia forsaken gutted bummed weepie tearjerker",
    "cheerful joyful": "feelgood stoked cheerily funtime",
    "relaxed mellow": "chillout chillwave loungey laidback",
    "energetic driving": "banger hype slamming headbanging",
}


@dataclass(frozen=True)
class _Sense:
    group: int
    words: list[str]
    near: list[str]


def _senses(file: Path) -> dict[str, _Sense]:
    """By place. A sense's line has its place, group and kind, a count of words in hexadecimal, each word with a digit,
    a count of pointers, and each pointer's mark and place with two more fields.
    """
    senses = {}
    for place, group, _, count, *rest in (line.split() for line in file.read_text().splitlines() if line[0].isdigit()):
        end = 2 * int(count, 16)
        bare = (re.sub(r"\(\w+\)$", "", word) for word in rest[:end:2])
        words = [word for word in bare if re.fullmatch(r"[a-z]{2,}(-[a-z]{2,})*", word)]

        pointers = rest[end + 1 :][: 4 * int(rest[end])]
        near = [other for mark, other in zip(pointers[::4], pointers[1::4], strict=True) if mark in _NEAR]
        senses[place] = _Sense(int(group), words, near)
    return senses


def _participles(verb: str, irregular: list[str]) -> list[str]:
    """WordNet lists no past that equals its verb, as with "hurt", so a few of these are not words."""
    doing = re.sub(r"(?<=[^eoy])e$", "", verb) + "ing"
    done = re.sub(r"(?<=[^aeiou])y$", "i", verb).removesuffix("e") + "ed"
    presents, pasts = ([form for form in irregular if form.endswith("ing") == wanted] for wanted in (True, False))
    return (presents or [doing]) + (pasts or [done])


def describing_words(wordnet: Path) -> dict[str, list[str]]:
    """Adjectives, some with hyphens; feelings; and participles, such as "dozing". Each has its near synonyms."""
    irregular = defaultdict(list)
    for form, verb, *_ in map(str.split, (wordnet / "verb.exc").read_text().splitlines()):
        irregular[verb].append(form)

    synonyms = defaultdict(list)
    for kind, groups in _GROUPS.items():
        senses = _senses(wordnet / f"data.{kind}")
        for sense in (each for each in senses.values() if each.group in groups):
            alike = [*sense.words, *(word for place in sense.near for word in senses[place].words)]
            if kind == "verb":
                alike = [form for verb in alike for form in _participles(verb, irregular[verb])]
                verbs = (verb for verb in sense.words if "-" not in verb)
                words = [form for verb in verbs for form in _participles(verb, irregular[verb])]
            else:
                words = sense.words

            for word in words:
                synonyms[word] += [other for other in alike if other != word]
    return synonyms | {word: alike.split() for alike, words in _INFORMAL.items() for word in words.split()}


def derived_words(adjectives: list[str], pieces: set[str]) -> dict[str, list[str]]:
    """Forms that would not be read as their adjective and an ending: "gloomier", or one of `pieces`, as "sparsely" is.

    A few of these are not words.
    """
    stems = {re.sub(r"(?<=[a-z]{2}[^aeiou])y$", "i", word): word for word in adjectives}
    forms = ((stem + ending, stem, word) for stem, word in stems.items() for ending in ("er", "est", "ly", "ness"))
    return {form: [word] for form, stem, word in forms if stem != word or form in pieces}
