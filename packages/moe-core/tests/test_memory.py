import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from moe_core import Attention, LayeredKVMemory, Placement

WIDTH, HEADS, GROUPS, SIZE = 16, 4, 2, 4


def by_definition(attention, tokens, horizon, pinned, seen=None):
    """The last token's output, from a row's whole history, with rotation as complex multiplication."""
    queries, keys, values = attention.qkv_proj(tokens).unflatten(1, (-1, SIZE)).split([HEADS, GROUPS, GROUPS], 1)
    angles = torch.arange(len(tokens))[:, None, None] * torch.tensor([1, 0.01])
    turn = torch.polar(torch.ones_like(angles), angles).to(tokens.device)
    queries, keys = (torch.complex(*each.chunk(2, -1)) * turn for each in (queries, keys))

    seen = seen or [time for time in range(len(tokens)) if time < pinned or len(tokens) - 1 - time <= horizon]
    mixed = []
    for head in range(HEADS):
        scores = (keys[seen, head // 2].conj() * queries[-1, head]).real.sum(-1) / SIZE**0.5
        mixed.append(scores.softmax(0) @ values[seen, head // 2])
    return attention.o_proj(torch.cat(mixed))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 7), min_size=2, max_size=2), st.integers(0, 2**16))
@torch.no_grad()
def test_any_mix_of_steps_chunks_rewinds_and_resets_matches_the_definition(device, horizons, seed):
    torch.manual_seed(seed)
    layers = [Attention(WIDTH, HEADS, GROUPS, layer).to(device) for layer in range(2)]
    memory = LayeredKVMemory(horizons, 2, GROUPS, SIZE, max_pinned=3, max_rewind=2, device=device)
    history, pinned = [[], []], [3, 0]
    memory.pin(torch.tensor(pinned))

    for turn in range(12):
        time = 1 if turn % 3 else int(torch.randint(4, 14, ()))
        hidden = torch.randn(2, time, WIDTH, device=device)
        mask = None if time == 1 else (torch.rand(2, time) < 0.7).index_fill(1, torch.arange(1, 4), True).to(device)

        placement = Placement(hidden, mask, SIZE, 1e4, memory)
        outputs = [layer(hidden, placement) for layer in layers]
        placement.finish()

        for row, index in (torch.ones(2, 1) if mask is None else mask).nonzero().tolist():
            history[row].append(hidden[row, index])
            for layer, output, horizon in zip(layers, outputs, horizons, strict=True):
                assert_close(output[row, index], by_definition(layer, torch.stack(history[row]), horizon, pinned[row]))

        if turn in (2, 7):
            memory.rewind(2, rows=turn % 2)
            del history[turn % 2][-2:]
        if turn == 5:
            memory.reset(0)
            memory.pin(2, rows=0)
            history[0], pinned[0] = [], 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 11), st.integers(1, 4), st.integers(0, 2**16))
@torch.no_grad()
def test_segments_that_are_thinned_rewound_and_shortened_match_the_definition(device, horizon, kept, seed):
    torch.manual_seed(seed)
    attention, importance = Attention(WIDTH, HEADS, GROUPS, 0).to(device), torch.tensor([1, 3, 0, 2])
    memory = LayeredKVMemory([horizon], 1, GROUPS, SIZE, segment=4, kept=[kept], max_rewind=3, device=device)
    history = []

    for turn in range(24):
        hidden = torch.randn(1, int(torch.randint(1, 5 - len(history) % 4, ())), WIDTH, device=device)
        placement = Placement(hidden, None, SIZE, 1e4, memory)
        output = attention(hidden, placement)
        placement.finish()

        for token, result in zip(hidden[0], output[0], strict=True):
            start = len(history) // 4 * 4
            history.append(token)
            stored = [time for time in range(start) if importance[time % 4] >= 4 - kept]
            seen = stored[max(0, len(stored) - horizon) :] + list(range(start, len(history)))
            assert_close(result, by_definition(attention, torch.stack(history), None, None, seen))

        if len(history) % 4 == 0:
            memory.thin(0, importance)
        if turn % 5 == 4:
            memory.rewind(3)
            del history[-3:]
        if turn == 15:
            horizon //= 2
            memory.shorten([horizon])


def test_a_pass_that_crosses_a_segments_end_is_refused():
    memory = LayeredKVMemory([4], 1, GROUPS, SIZE, segment=4)
    memory.advance(2)
    with pytest.raises(ValueError, match="inside one segment"):
        Placement(torch.zeros(1, 3, WIDTH), None, SIZE, 1e4, memory)


def test_a_pass_without_memory_sees_what_a_memory_would_show():
    attention, hidden = Attention(WIDTH, HEADS, GROUPS, 0), torch.randn(1, 12, WIDTH)
    output = attention(hidden, Placement(hidden, None, SIZE, 1e4, horizon=3, pinned=torch.tensor([2])))
    assert_close(output[0, -1], by_definition(attention, hidden[0], 3, 2))


def test_gradients_reach_a_single_new_token_but_not_the_memory(device):
    attention, hidden = Attention(WIDTH, HEADS, GROUPS, 0).to(device), torch.randn(1, 4, WIDTH, device=device)
    past, new = hidden[:, :3].clone().requires_grad_(), hidden[:, 3:].clone().requires_grad_()
    memory = LayeredKVMemory([9], 1, GROUPS, SIZE, device=device)
    for part in (past, new):
        placement = Placement(part, None, SIZE, 1e4, memory)
        output = attention(part, placement)
        placement.finish()

    output.sum().backward()
    expected = by_definition(attention, torch.cat([past[0].detach(), new[0]]), 9, 0)
    assert past.grad is None
    assert_close(new.grad, torch.autograd.grad(expected.sum(), new)[0])


def test_the_size_follows_the_horizons():
    memory = LayeredKVMemory([99, 9], 2, 3, 8, dtype=torch.bfloat16)
    assert memory.nbytes == (100 + 10) * 2 * 3 * 8 * 2 * 2


def test_rewinding_past_what_is_kept_is_refused_and_changes_nothing():
    memory = LayeredKVMemory([4], 1, 1, 2, max_pinned=8, max_rewind=3)
    memory.pin(8)
    memory.advance(10)
    with pytest.raises(ValueError, match="pinned prefix"):
        memory.rewind(3)

    memory.advance(10)
    memory.rewind(2)
    with pytest.raises(ValueError, match="at most 3"):
        memory.rewind(2)
    assert memory.lengths.tolist() == [18]
