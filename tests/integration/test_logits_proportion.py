"""`lens logits` fails on garbage, even where the top tokens agree."""

import pytest
import torch
from support import noise
from test_logits import kl_of, logits, rules  # noqa: F401

# ruff: noqa: F811

REFERENCE = noise(200, 2000, std=4)


def with_garbage(rows, factor=1):
    other = REFERENCE.clone()
    other[:rows] = noise(rows, 2000, std=4 * factor, seed=1)
    return other


@pytest.mark.parametrize("factor", [0.01, 0.2, 0.6, 1.01, 2, 30, 1e6])
def test_the_mean_kl_has_a_limit(logits, factor):
    run = logits(REFERENCE, REFERENCE * factor)
    is_far = kl_of(REFERENCE, REFERENCE * factor).mean() > 1
    assert (run.code, "mean-kl" in rules(run), run.report["logits"]["disagreement_top1"]) == (is_far, is_far, 0)


def test_garbage_within_the_tolerance_for_top_tokens(logits):
    other = with_garbage(18, factor=12)
    assert kl_of(REFERENCE, other).mean() > 10
    assert rules(logits(REFERENCE, other)) == rules(logits(REFERENCE, other, "--max-kl", 999)) == {"mean-kl": "error"}
    assert logits(REFERENCE, other, "--max-kl", 999, config="rules: {mean-kl: {params: {limit: 99}}}").code == 0


def test_garbage_that_the_mean_hides(logits):
    assert kl_of(REFERENCE, with_garbage(6)).mean() < 1
    assert rules(logits(REFERENCE, with_garbage(6))) == {"garbled-positions": "error"}
    assert rules(logits(REFERENCE, with_garbage(6), "--max-kl", 99)) == {}
    assert rules(logits(REFERENCE, with_garbage(2))) == {}


def test_a_masked_token_neither_hides_garbage_nor_is_any(logits):
    reference = REFERENCE.clone()
    reference[:, 0] = -5
    for factor, code in ((1, 0), (0.01, 1)):
        other = reference * factor
        other[:, 0] = -torch.inf
        run = logits(reference, other)
        assert run.code == code
        expected = kl_of(reference[:, 1:], other[:, 1:]).mean()
        assert run.report["logits"]["mean_floored_kl_div"] == pytest.approx(expected, abs=1e-4)


def test_single_scores_are_no_pass(logits):
    assert logits(noise(9, 1), noise(9, 1, seed=1)).code == 2
