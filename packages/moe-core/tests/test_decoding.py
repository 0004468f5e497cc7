import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from moe_core import Attention, Embedding, LayeredKVMemory, MoE, Placement, ops
from moe_core.decoding import Drafter, Sampler, Step, decode


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(1.0, 12, 1.0), (0.6, 5, 1.0), (1.4, 8, 0.7)])
def test_draws_follow_the_distribution_that_transformers_would_sample(temperature, top_k, top_p):
    logits = torch.randn(1, 12)
    logits[0, 3] = -torch.inf
    warped = logits
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)):
        warped = warper(None, warped)
    expected = warped.softmax(-1)[0].numpy()

    sampler = Sampler(1, 0, temperature, top_p, top_k)
    shares = np.bincount([sampler.draw(logits[0].numpy()) for _ in range(8000)], minlength=12) / 8000
    assert np.abs(shares - expected).max() < 0.02
    assert not shares[expected == 0].any()


def test_draws_depend_on_the_seed_and_the_row_alone():
    def draws(seed, row):
        sampler = Sampler(seed, row)
        return [sampler.draw(np.zeros(50)) for _ in range(10)]

    assert draws(1, 2) == draws(1, 2)
    assert draws(1, 2) not in (draws(2, 1), draws(1, 3))


def test_logits_that_are_not_finite_raise_instead_of_giving_a_token():
    with pytest.raises(FloatingPointError):
        Sampler(0).draw(np.array([0, np.nan]))


class Toy(nn.Module):
    """One attention layer and experts, with a horizon that the tests run far past."""

    def __init__(self):
        super().__init__()
        self.table, self.attention, self.experts = Embedding(4, 16), Attention(16, 2, 1, 0), MoE(16, 8, 4, 2, "silu", 4)
        self.experts.experts.output_weight.data *= 12

    def forward(self, ids, memory):
        hidden = self.table(ids)
        placement = Placement(hidden, None, 8, 100.0, memory)
        logits = self.experts(ops.add(hidden, self.attention(hidden, placement)))[0]
        placement.finish()
        return logits

    def step(self, rows):
        memory = LayeredKVMemory([7], rows, 1, 8, max_rewind=3)
        return Step(lambda ids: self(ids, memory), memory)

    @torch.no_grad()
    def last_logits(self, tokens):
        return self(torch.tensor([tokens]), LayeredKVMemory([7], 1, 1, 8))[0, -1]


class Reckless(Drafter):
    """Always drafts, whatever the odds."""

    def guess(self, most):
        return self.tokens[-3:][:most] if len(self.tokens) > 3 else [1, 0][:most]


def writer(tokens, length, sampler):
    while len(tokens) < length:
        tokens.append(sampler.draw((yield tokens[-1])))


@pytest.mark.parametrize("guidance", [1, 2])
@pytest.mark.parametrize("drafter", [Drafter, Reckless])
def test_drafts_and_rows_that_end_early_change_no_token(device, guidance, drafter):
    if device.type != "cpu":
        pytest.skip("only a CPU's step takes drafts")
    toy, lengths = Toy(), [60, 3, 35]
    rows, step = [[row] for row in range(3)], toy.step(3 * guidance)
    writers = [writer(rows[row], lengths[row], Sampler(5, row)) for row in range(3)]
    decode(step, writers, guidance, [drafter() for _ in rows])

    # With no condition to leave out, both halves of a guided batch agree, and guidance changes nothing.
    for row, length in enumerate(lengths):
        expected, sampler = [row], Sampler(5, row)
        while len(expected) < length:
            expected.append(sampler.draw(toy.last_logits(expected).numpy()))
        assert rows[row] == expected


def test_drafted_sequences_follow_the_models_distribution():
    toy, counts = Toy(), np.zeros((4, 4, 4))
    step = toy.step(8)
    for seed in range(400):
        rows = [[0] for _ in range(8)]
        step.memory.reset()
        writers = [writer(tokens, 4, Sampler(seed, row)) for row, tokens in enumerate(rows)]
        decode(step, writers, drafters=[Reckless() for _ in rows])
        np.add.at(counts, tuple(np.array(rows)[:, 1:].T), 1)

    def likelihood(tokens):
        return np.prod([toy.last_logits([0, *tokens[:at]]).softmax(0)[each] for at, each in enumerate(tokens)])

    expected = np.array([likelihood(tokens) for tokens in np.ndindex(counts.shape)]) * counts.sum()
    assert ((counts.flatten() - expected) ** 2 / (expected + 1)).sum() < 104  # χ² with 63 degrees, at p = 0.001


def test_a_drafter_follows_its_own_part_once_repeats_have_proved_likely():
    bar = [100, 1, 2, 3, 4, 5, 101, 1, 2, 6, 7, 8]
    assert Drafter([*bar * 4, 100, 1, 2], range(100, 102)).guess(3) == [3, 4, 5]
    assert Drafter([*bar * 4, 9, 101, 1, 2], range(100, 102)).guess(1) == [6]
    assert Drafter(np.random.default_rng(0).integers(5, size=500).tolist()).guess(3) == []


def test_guidance_extrapolates_from_the_unconditioned_row():
    memory, seen = LayeredKVMemory([1], 4, 1, 2), [[], []]

    def watcher(row, tokens):
        for token in tokens:
            seen[row].append(float((yield token)[0]))

    step = Step(lambda ids: (ids[:4] * torch.tensor([[10.0], [10.0], [1.0], [1.0]]))[..., None], memory)
    decode(step, [watcher(0, [1]), watcher(1, [2, 3])], guidance=2)
    assert seen == [[19], [38, 57]]


@given(
    st.integers(0, 999), st.sampled_from([0.3, 1.0, 2.0]), st.sampled_from([0.2, 0.9, 1.0]), st.sampled_from([0, 1, 9])
)
def test_the_compiled_sampler_draws_what_the_reference_draws(seed, temperature, top_p, top_k):
    random = np.random.default_rng(seed)
    logits = np.where(random.random((20, 300)) < 0.5, -np.inf, random.normal(0, 2, (20, 300)).round(1)).astype("f4")

    def draws():
        sampler = Sampler(seed, 0, temperature, top_p, top_k)
        return [sampler.draw(row) for row in logits]

    with ops.use_kernels(cpu="reference"):
        expected = draws()
    assert draws() == expected
