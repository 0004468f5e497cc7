"""Groups of items that must stay together."""

from collections.abc import Iterable


def link(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` items, the first item that a chain of `pairs` joins it to."""
    leaders = list(range(count))

    def leader_of(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for pair in pairs:
        first, second = sorted(map(leader_of, pair))
        leaders[second] = first
    return [leader_of(index) for index in range(count)]
