"""The length that a prompt states."""

import re

from midilm.text.notation import AMOUNT, BPM, NUMBER, START, number_of

_DECADE = r"(?:[2-9]0s(?! (?:of|long|loop|clip|jingle|intro|cue|ad)\b)|\d{3,}s(?! of| long)|00s)"
_SECTIONS = "intro|verse|chorus|bridge|outro|coda|drop|build|break|hook|solo"


def _bars_in(text: str) -> re.Match[str] | None:
    """A length in bars. "16 bars" wins over "12-bar blues", and a count that only places something is none."""
    pattern = (
        rf"{START}(?P<part>(?:every|after|first|last|each) )?(?P<count>{AMOUNT})[\s-]?(?:bar|measure)(?P<plural>s)?\b"
    )
    found = [each for each in re.finditer(pattern, text.lower()) if not each["part"]]
    return max(found, key=lambda each: bool(each["plural"]), default=None)


def _seconds_in(text: str) -> float | None:
    """A length in time. "80s" is a decade."""
    text = re.sub(BPM, "bpm", text.lower())
    if re.search(r"(?<!and a )\bhalf(?: a|-)? ?minute", text):
        return 30.0
    if found := re.search(rf"(?<!\bat ){START}(\d{{1,2}}):([0-5]\d)\b(?!\s?[ap]\.?m)", text):
        return 60.0 * int(found[1]) + int(found[2])

    if found := re.search(rf"{START}(\d+)m\s?(\d+)s\b", text):
        return 60.0 * int(found[1]) + int(found[2])

    seconds = rf"(?P<seconds>{AMOUNT})[\s-]?(?:seconds?|secs?)\b"
    half = "(?: and a half)"
    minutes = rf"(?P<minutes>{AMOUNT}|an?)(?P<half>{half})?[\s-]?(?P<unit>minute|min|hour)s?\b(?P<and_half>{half})?"
    for found in re.finditer(rf"{START}(?:{minutes}(?:,? (?:and )?{seconds})?)", text):
        if found["minutes"] in ("a", "an") and found["unit"] == "min":
            continue
        count = 1 if found["minutes"] in ("a", "an") else number_of(found["minutes"])
        count += 0.5 * bool(found["half"] or found["and_half"])
        return count * (3600 if found["unit"] == "hour" else 60.0) + number_of(found["seconds"] or "0")

    found = re.search(rf"{START}{seconds}", text)
    found = found or re.search(rf"{START}(?!{_DECADE})(?P<seconds>\d+)\s?s\b", text)
    return number_of(found["seconds"]) if found else None


def length_in(text: str) -> tuple[int | None, float | None]:
    """Bars or seconds, never both. "8 bars" wins over a time, and a time over "12-bar blues"."""
    sections = re.findall(rf"{START}({NUMBER})[\s-]?(?:bar|measure)s? (?:of )?(?:{_SECTIONS})\b", text.lower())
    bars, seconds = _bars_in(text), _seconds_in(text)
    if len(sections) > 1 and not (bars and bars["plural"] and bars["count"] not in sections):
        return round(sum(map(number_of, sections))), None
    if bars and (bars["plural"] or seconds is None):
        return round(number_of(bars["count"])), None
    return None, seconds


def without_lengths(text: str) -> str:
    """Without the likes of "64 bars", "45 seconds", "1:30" or "90s", whose numbers a small model takes for tempos."""
    counted = r"(?:\d+m\s?)?\d+(?:\.\d+)?(?:[\s-]?(?:bar|measure|second|sec|minute|min)s?|\s?s)"
    return re.sub(rf"(?i)(?<![\w/])(?:{counted}|\d+:\d\d)\b", "", text)
