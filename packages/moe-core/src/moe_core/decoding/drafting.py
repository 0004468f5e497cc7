"""Guessing a row's next tokens from what followed the same ones before. Music repeats."""

from collections.abc import Container, Iterable

MOST_DRAFTS = 5

# Guesses are told apart by how many before them were right, up to this many.
_LONGEST_RUN = 12

# A drafted token costs about this share of a step of its own, so it pays if it is likelier than that to be kept.
_COST = 0.55


class Drafter:
    """Follows an earlier passage of the same part for as long as that is right. Any of `part_names` starts a part.

    It counts how often its guesses hold, and so drafts far in music that repeats, and not at all in other music.
    """

    def __init__(self, context: Iterable[int] = (), part_names: Container[int] = ()) -> None:
        self.part_names, self.part = part_names, -1
        self.tokens = [-1]
        self.followers: dict[tuple[int, int, int], int] = {}
        self.source = self.run = 0
        self.hits, self.tries = [1] * (_LONGEST_RUN + 1), [2] * (_LONGEST_RUN + 1)
        for token in context:
            self.add(token)

    def add(self, token: int) -> None:
        """Take note of the row's next token."""
        tokens = self.tokens
        if self.source:
            self.tries[self.run] += 1
            if tokens[self.source] == token:
                self.hits[self.run] += 1
                self.source, self.run = self.source + 1, min(self.run + 1, _LONGEST_RUN)
            else:
                self.source = self.run = 0

        if token in self.part_names:
            self.part = token
        key = self.part, tokens[-1], token
        tokens.append(token)
        self.source = self.source or self.followers.get(key, 0)
        self.followers[key] = len(tokens)

    def guess(self, most: int) -> list[int]:
        """Those of the next tokens that are worth a place in the step."""
        count, likelihood = 0, 1.0
        while self.source and count < most:
            run = min(self.run + count, _LONGEST_RUN)
            likelihood *= self.hits[run] / self.tries[run]
            if likelihood < _COST:
                break
            count += 1
        return self.tokens[self.source : self.source + count]
