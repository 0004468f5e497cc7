"""The instruments that a prompt asks for, or rules out."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from midilm.music.instruments import INSTRUMENTS, PROGRAM_NAMED
from midilm.music.piece import DRUMS
from midilm.text.instrument_words import ABBREVIATIONS, FAMILIES, IN_CONTEXT, IN_TRACK_NAMES, MISSING, NAMED, USUAL
from midilm.text.notation import NUMBER, number_of
from midilm.text.styles import style_in
from moe_core import InputError

# "guitar bass drums" is three instruments, not a guitar and bass drums.
_ANY_NAME = "|".join(map(re.escape, sorted(NAMED, key=len, reverse=True))).replace(r"bass\ drum", r"bass\ drum\b")
_MENTION = re.compile(rf"(?<!\w)(?:(?P<count>{NUMBER}|a pair of) )?(?P<name>{_ANY_NAME})(?P<plural>e?s)?\b")

_IDIOMS = (
    r"\b(?:(?:alberti|figured|in the) bass|bass clef|(?:major|minor) keys|strings attached|kick off|\w+-(?:like|ish))\b"
)
_TITLE = re.compile(r'\b(?:called|titled|named) ["“][^"”]*["”]', re.IGNORECASE)

# In the patterns below, @ stands for an instrument.
_LIKENESS = re.compile(r"\b(?:sounds?|sounding) like(?: an?)? $")
_DENIED_BEFORE = re.compile(
    r"\b(?:no|not|neither|without|sans|minus|except|avoid|avoiding|skip|omit|leave out|instead of|anything but"
    r"|hold|drop|lose|hate|zero|(?:clear|rid|none) of|away from|no need for|(?:no|without) \w+ (?:from|of)"
    r"|(?:do(?:es)?n'?t|not) (?:use|want|need|like|add|include))(?: (?:any|the|a|an|loud|heavy))? $"
)
_DENIED_AFTER = re.compile(r" (?:(?:is|are) )?not (?:needed|wanted|required|allowed)| out(?=$|[,.;!]| of it)")
_DENIAL_GOES_ON = re.compile(r" (?:and|or|nor)(?: any)? @|(?:, @)*,? n?or(?: any)? @")
_NEXT_IN_LIST = re.compile(r"(?:,| and|, and| &)(?: an?| another| second| 2nd)? ")
_LEADS_OTHERS = re.compile(r"@ (?:heavy|driven|led|based)\b|\band (?:others|more|friends)\b")
_COMES_WITH = re.compile(r"[^@]*\b(?:with|featuring)\b(?:,? (?!for\b|by\b)[a-z]+){0,6} @")
_FEATURED = re.compile(r"\b(?:with|featuring) an?(?: \w+)? @ solo\b")
_LEAD_BEFORE = re.compile(r"\b(?:lead|solo|(?:melody|solo) (?:on|in|played by)(?: the| an?)?) $")
_LEAD_AFTER = re.compile(r" (?:solo|melody|lead|concerto)\b| (?:carr|play|ha|tak)\w+ the (?:tune|melody|lead)\b")
_BACKED = re.compile(r",? (?:is )?(?:backed|accompanied) by\b")
_UNACCOMPANIED = re.compile(
    r"^(?:(?:an?|just|only) )*solo\b(?! over)|(?:, |\bfor )solo\b(?! section)|^(?:\w+ ){1,2}(?<!no )solo$"
    r"|\b(?:unaccompanied|no accompaniment|monophonic|a cappella|melody only|(?:single|one) (?:instrument|line))\b"
)

_SIZES = {"duet": 2, "duo": 2, "trio": 3, "quartet": 4, "quintet": 5}


@dataclass(frozen=True)
class Ensemble:
    """A track for each of `programs`. When `open`, the model may add more, but none of `without`.

    Unless a `solo` is asked for, the model is discouraged from leaving a single line unaccompanied. `leads` have
    the tune.
    """

    programs: tuple[int, ...] = ()
    open: bool = True
    without: frozenset[int] = frozenset()
    without_names: tuple[str, ...] = ()
    solo: bool = False
    leads: frozenset[int] = frozenset()


def _plain(text: str) -> str:
    """Lower case, with abbreviations and words like "drumless" spelled out."""

    def as_denial(found: re.Match[str]) -> str:
        return f"no {found[1]}" if found[1] in NAMED else found[0]

    text = re.sub(r"\bw/o\b|\bw/|[a-z]+", lambda word: ABBREVIATIONS.get(word[0], word[0]), text.lower())
    text = re.sub(r"\b([a-z]+)-?(?:less|free)\b", as_denial, text)
    text = re.sub(_IDIOMS, "", text).replace("nothing percussive", "no percussion")
    text = re.sub(r"\bdrum (?:and|&) bass\b", "dnb", text)
    text = re.sub(r"\b(nylon|steel|open) strings\b", r"\1", text)
    text = re.sub(r"\bstring(?= (?:chords|melody|pads?|lines?|parts?|swells?|stabs|arrangement)\b)", "strings", text)
    return " ".join(text.replace("-", " ").replace("_", " ").replace("’", "'").split())


@cache
def _english_words() -> set[str]:
    tokenizer = json.loads((files("midilm") / "starter" / "tokenizer.json").read_text("utf-8"))
    return {word for word in tokenizer["model"]["vocab"] if len(word) > 2}


def _is_english(word: str) -> bool:
    """Whether the starter knows the word, its stem, or both halves of it."""
    known = _english_words()
    stem = re.sub(r"(?:s|es|ed|ing|ly|ness)$", "", word)
    halves = any(word[:cut] in known and word[cut:] in known for cut in range(len(word)))
    return len(word) < 3 or halves or not known.isdisjoint([word, stem, f"{stem}e"])


def _unknown(name: str, remedy: str = "") -> InputError:
    near = difflib.get_close_matches(name, NAMED, n=3, cutoff=0.75)
    hint = f"Did you mean {' or '.join(near)}?" if near else "`midilm instruments` lists those that it has."
    return InputError(f"'{name}' is not an instrument that General MIDI has. {hint}{remedy}")


def _refuse_unknown(marked: str) -> None:
    """An instrument that General MIDI lacks, or a word that is no English where an instrument would stand."""
    suspects = list(re.finditer(rf"\b({MISSING})s?\b", marked))
    for place in (r"\b(?:for solo|played on(?: an?| the)?) ([a-z]+)", r"\b(?:for|on) (?:@, )*@,? (?:and|&) ([a-z]+)"):
        suspects += [found for found in re.finditer(place, marked) if not _is_english(found[1])]

    # Elsewhere in a list, only a misspelt name is sure enough.
    for place in (r"@(?:,| and| &) ([a-z]+)", r"\b([a-z]+)(?:,| and| &) @", r"\b(?:for|on) ([a-z]+)"):
        odd = (found for found in re.finditer(place, marked) if not _is_english(found[1]))
        suspects += [found for found in odd if difflib.get_close_matches(found[1], NAMED, cutoff=0.85)]

    for found in suspects:
        if not _DENIED_BEFORE.search(marked[: found.start(1)]):
            raise _unknown(found[1], " If it is not meant as one, name the instruments with --instruments.")


def _programs_of(mention: re.Match[str], text: str) -> list[int]:
    name = mention["name"]
    meant = (meant for words, meant in IN_CONTEXT.get(name, {}).items() if re.search(rf"\b(?:{words})\b", text))
    programs = NAMED[next(meant, name)]

    # "Two violins" counts; "in 3/4 violins" and "level 2 piano" do not.
    plural = mention["plural"] or name == "celli"
    if not (mention["count"] and plural) or programs == [DRUMS] or text[: mention.start()].endswith("/"):
        return programs
    return programs * min(99, 2 if mention["count"] == "a pair of" else int(number_of(mention["count"])))


def _sort_mentions(text: str) -> tuple[list[re.Match[str]], list[str]]:
    """The mentions that ask for an instrument, and the names of those that are ruled out."""
    wanted: list[re.Match[str]] = []
    denied: list[str] = []
    still_denied = 0

    for mention in _MENTION.finditer(text):
        name, before, after = mention["name"], text[: mention.start()], text[mention.end() :]
        figure_of_speech = _LIKENESS.search(before)
        refers_back = before.endswith("the ") and any(name in earlier["name"].split() for earlier in wanted)
        counts_parts = name.startswith("voice") and mention["count"]

        if still_denied:
            denied.append(name)
            still_denied -= 1
        elif figure_of_speech or counts_parts:
            continue
        elif _DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after):
            denied.append(name)
            rest_of_list = _DENIAL_GOES_ON.match(_MENTION.sub("@", after))
            still_denied = rest_of_list[0].count("@") if rest_of_list else 0
        elif not refers_back:
            wanted.append(mention)
    return wanted, denied


def _count_tracks(wanted: list[re.Match[str]], text: str) -> Counter[int]:
    """A second mention is the same instrument, unless a list goes straight from one to the other."""
    named, usual, run = Counter[int](), Counter[int](), Counter[int]()
    for previous, mention in zip([None, *wanted], wanted, strict=False):
        programs = _programs_of(mention, text)
        listed = previous and _NEXT_IN_LIST.fullmatch(text[previous.end() : mention.start()])
        spelled_out = len(programs) > 1 and re.match(
            r"(?: of|:| \() ?@(?:,| and)", _MENTION.sub("@", text[mention.end() :])
        )

        if spelled_out and not mention["count"]:
            continue
        if mention["name"] in USUAL:
            usual |= Counter(programs)
        else:
            goes_on = previous and listed and programs == _programs_of(previous, text) != [DRUMS]
            run = Counter(programs) + (run if goes_on else Counter())
            named |= run

    # "Piano and orchestra" is both, but "a jazz trio of guitar, bass and drums" is those three.
    tracks = named if len(named) >= 3 and "orchestra" not in text else named | usual

    # A guitar duet is two guitars, but a piano duet is four hands.
    if tracks.total() == 1 and wanted[0]["name"] != "piano" and DRUMS not in tracks:
        next_word = re.match(r" (\w+)", text[wanted[0].end() :])
        tracks[next(iter(tracks))] = _SIZES.get(next_word[1] if next_word else "", 1)
    return tracks


def _rest_of_band(text: str, named: tuple[int, ...], without: frozenset[int]) -> list[int]:
    """What the prompt's style adds to the named instruments. Something is left to play its chords."""
    families = FAMILIES["guitar"], FAMILIES["bass"], FAMILIES["sax"]
    taken = {*named, *without}
    taken |= {each for family in families if not taken.isdisjoint(family) for each in family}

    band = [each for each in style_in(text).programs if each not in taken]
    is_bare = band and all(INSTRUMENTS[each].role in ("bass", "drums") for each in (*band, *named))
    return [PROGRAM_NAMED["piano"], *band] if is_bare and PROGRAM_NAMED["piano"] not in without else band


def _has_the_tune(mention: re.Match[str]) -> bool:
    """A solo that a band comes "with" is only a passage. Of several that are backed, none has the tune alone."""
    before, after = mention.string[: mention.start()], mention.string[mention.end() :]
    if NAMED[mention["name"]] == [DRUMS] or (after.startswith(" solo") and re.search(r"\bwith\b", before)):
        return False
    is_backed = _BACKED.match(after) and not _MENTION.search(before)
    return bool(is_backed or _LEAD_BEFORE.search(before) or _LEAD_AFTER.match(after) or mention["name"][:5] == "lead ")


def _lacks_a_band(marked: str, named: tuple[int, ...]) -> bool:
    """Whether the named instruments are none, or only what a style comes "with": its rhythm, singer or soloist."""
    if re.search(rf"\b(?:{'|'.join(_SIZES)})\b", marked) or _UNACCOMPANIED.search(marked):
        return False
    in_any_band = all(INSTRUMENTS[each].role in ("bass", "drums") or each in FAMILIES["vocals"] for each in named)
    comes_with = _COMES_WITH.match(marked) and not re.search(r"\b(?:only|just|alone)\b", marked)
    is_soloist = len(named) == 1 and (INSTRUMENTS[named[0]].role != "chords" or _FEATURED.search(marked))
    return not named or bool(comes_with and (in_any_band or is_soloist))


def ensemble_in(prompt: str) -> Ensemble:
    """Named instruments are the whole ensemble, unless they only lead others, or go with some or with a style."""
    text = _plain(_TITLE.sub("", prompt))
    marked = _MENTION.sub("@", text)
    _refuse_unknown(marked)
    wanted, denied = _sort_mentions(text)
    wanted = [mention for mention in wanted if NAMED[mention["name"]] not in map(NAMED.get, denied)]

    # A denial takes a member out of a group, but not another of its family that is named itself.
    by_name = {_programs_of(mention, text)[0] for mention in wanted if len(NAMED[mention["name"]]) == 1}
    without = frozenset(program for name in denied for program in FAMILIES.get(name, NAMED[name])) - by_name
    programs = tuple(program for program in _count_tracks(wanted, text).elements() if program not in without)

    alone = re.search(r"\b(?:solo|only|just|alone)\b", text)
    accompanies = programs == (DRUMS,) and re.search(r"\b(?:with|featuring|plus|add)\b", text)
    leads = len(programs) <= 2 and _LEADS_OTHERS.search(marked)
    is_open = not programs or bool((accompanies or leads) and not alone)

    band = _rest_of_band(text, programs, without) if _lacks_a_band(marked, programs) else []
    solo = bool(_UNACCOMPANIED.search(marked))
    soloists = frozenset(_programs_of(mention, text)[0] for mention in wanted if _has_the_tune(mention))
    return Ensemble((*band, *programs), is_open and not band, without, tuple(dict.fromkeys(denied)), solo, soloists)


def program_of_track(name: str) -> int | None:
    """The instrument in a track's name, such as "03 ElecBass_DI" or "Vln. II", or None."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])|[.()\[\]/]", " ", name[:200])
    text = re.sub(r"\b(?:no|without) \w+", "", _plain(spaced))
    spelled_out = re.sub(r"\w+", lambda word: IN_TRACK_NAMES.get(word[0], word[0]), text)
    named, meant = ([NAMED[each["name"]][0] for each in _MENTION.finditer(words)] for words in (text, spelled_out))
    programs = meant if DRUMS in meant else named or meant

    # "Bass Drum" and "Synth Kick" are drums, and in "Synth Flute" the last word says what it is.
    return DRUMS if DRUMS in programs else programs[-1] if programs else None


def ensemble_named(names: str | Sequence[str]) -> Ensemble:
    """The ensemble that a flag lists. A name given twice is two tracks."""
    programs: list[int] = []
    for name in filter(None, map(_plain, re.split(r"[,;]", names) if isinstance(names, str) else names)):
        for part in [name] if name in NAMED else name.split(" and "):
            if not (mention := _MENTION.fullmatch(part)):
                raise _unknown(part)
            programs += [each for each in _programs_of(mention, "") if each != DRUMS or DRUMS not in programs]

    if not programs:
        raise InputError("The list of instruments is empty. Write it like piano,cello.")
    return Ensemble(tuple(programs), open=False)
