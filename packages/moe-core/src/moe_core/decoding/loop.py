"""The decode loop: a model's step, and one writer for each row."""

from collections.abc import Generator, Sequence

from moe_core.decoding.drafting import Drafter
from moe_core.decoding.stepping import Logits, Step

# A writer yields a token, is sent the logits that follow it, and returns when it is done. So a grammar is ordinary
# code: it masks the logits and draws, or ignores them and yields what must come next.
Writer = Generator[int, Logits, None]


def _guided(step: Step, tokens: list[int], rows: list[int], writers: int, guidance: float) -> Logits:
    if guidance == 1:
        return step(tokens, rows)
    both = step(tokens * 2, rows + [writers + row for row in rows])
    return guidance * both[: len(tokens)] + (1 - guidance) * both[len(tokens) :]


def decode(step: Step, writers: Sequence[Writer], guidance: float = 1.0, drafters: Sequence[Drafter] = ()) -> None:
    """Run the writers to their ends, side by side. If the step has room, those that have ended cost nothing.

    With a `guidance` other than 1 the step has twice the rows: the second half holds no condition, and gets the
    same tokens.

    With `drafters`, a step also reads each row's guessed tokens. A writer still draws every token itself, from the
    true logits; where it draws the guess, the next logits are already there. So drafts change nothing but the time.
    """
    latest = [next(writer) for writer in writers]
    unfinished, copies = list(range(len(writers))), 1 if guidance == 1 else 2
    drafters = drafters if step.room else ()
    for drafter, token in zip(drafters, latest, strict=False):
        drafter.add(token)

    while unfinished:
        tokens, rows, spare = [], [], step.room // copies - len(unfinished)
        for row in unfinished if step.room else range(len(writers)):
            guesses = drafters[row].guess(min(spare, step.memory.max_rewind)) if drafters else []
            tokens += [latest[row], *guesses]
            rows += [row] * (1 + len(guesses))
            spare -= len(guesses)

        logits, stopped = _guided(step, tokens, rows, len(writers), guidance), -1
        for index, row in enumerate(rows):
            if row == stopped or row not in unfinished:
                continue
            if tokens[index] != latest[row]:
                stopped = row
                for copy in range(copies):
                    step.take_back(row + copy * len(writers), rows[index:].count(row))
                continue

            try:
                latest[row] = writers[row].send(logits[index])
            except StopIteration:
                unfinished.remove(row)
            else:
                if drafters:
                    drafters[row].add(latest[row])
