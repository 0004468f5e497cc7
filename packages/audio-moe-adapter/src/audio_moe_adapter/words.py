"""Comparing what people and models write: letter case, punctuation and the spelling of digits do not count."""

import re

_DIGITS = "zero one two three four five six seven eight nine".split()
_AS_DIGIT = {word: str(digit) for digit, word in enumerate(_DIGITS)}
_AS_WORD = {digit: word for word, digit in _AS_DIGIT.items()}


def words_of(text: str) -> list[str]:
    """The words in lower case, with "seven" as "7". A sharp or a plus stays with its word, as in "C#"."""
    words = re.findall(r"[^\W_]+(?:'[^\W_]+)*[#♯♭+]*", text.casefold().replace("’", "'"))
    return [_AS_DIGIT.get(word, word) for word in words]


def spellings(answer: str) -> list[str]:
    """The ways in which a model may write this as a whole reply."""
    plain = answer.lower()
    forms = [answer, plain, _AS_DIGIT.get(plain, _AS_WORD.get(plain, plain)), plain.replace("_", " ")]
    return list(dict.fromkeys([*forms, *(form[0].upper() + form[1:] for form in forms)]))
