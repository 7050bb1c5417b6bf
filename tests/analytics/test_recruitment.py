"""Tests of worker recruitment, against brute force and dynamic programming."""

import itertools

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.errors import HubbubError
from hubbub.cli import hubbub
from stream_processor.analytics.recruitment import METHODS, compute_worker_quality, recruit

amounts = st.one_of(st.just(0.0), st.integers(1, 5).map(float), st.floats(1e-6, 10))
pools = st.lists(st.tuples(amounts, amounts), max_size=10)


def solve_by_brute_force(quality, cost, budget):
    choices = np.array(list(itertools.product([0, 1], repeat=len(cost))))
    return (choices @ quality)[choices @ cost <= budget * (1 + 1e-12)].max()


def solve_by_dynamic_programming(quality, cents, budget_cents):
    best = np.zeros(budget_cents + 1)
    for gain, price in zip(quality, cents, strict=True):
        best[price:] = np.maximum(best[price:], best[: len(best) - price] + gain)
    return best[-1]


@settings(max_examples=300)
@given(pools, st.one_of(st.integers(0, 20), st.floats(0, 30)))
def test_exact_matches_brute_force(pool, budget):
    quality, cost = np.reshape(pool, (-1, 2)).T
    selected = recruit(quality, cost, budget)
    assert quality[selected].sum() == pytest.approx(
        solve_by_brute_force(quality, cost, budget), rel=1e-9
    )


@given(pools, st.floats(0, 30), st.sampled_from(METHODS))
def test_no_method_exceeds_budget_or_selects_worker_twice(pool, budget, method):
    quality, cost = np.reshape(pool, (-1, 2)).T
    selected = recruit(quality, cost, budget, method)
    assert cost[selected].sum() <= budget + 1e-9
    assert selected.tolist() == sorted(set(selected.tolist()))


@pytest.mark.parametrize("size", [50, 200])
@pytest.mark.parametrize("prices", [(100, 1000), (500, 6000)])
@pytest.mark.parametrize("relation", ["none", "weak", "strong", "equal"])
def test_exact_and_genetic_match_dynamic_programming(size, prices, relation):
    rng = np.random.default_rng([size, *prices])
    cents = rng.integers(*prices, size)
    cost = cents / 100
    quality = {
        "none": compute_worker_quality(*rng.random((4, size))),
        "weak": cost * rng.uniform(0.8, 1.2, size),
        "strong": cost + 3,
        "equal": cost,
    }[relation]
    best = solve_by_dynamic_programming(quality, cents, 10_000)
    assert quality[recruit(quality, cost, 100)].sum() == pytest.approx(best, rel=1e-9)
    assert quality[recruit(quality, cost, 100, "genetic")].sum() >= 0.99 * best


def test_quality_equal_to_cost_fills_budget_for_large_pool():
    cost = np.random.default_rng(0).uniform(1, 10, 5000)
    assert cost[recruit(cost, cost, 1000)].sum() == pytest.approx(1000, rel=1e-6)


def test_each_baseline_follows_its_rule():
    quality, cost = [0.5, 0.1, 0.9, 0.6, 0.2], [4, 1, 7, 3, 2]
    selected = {method: recruit(quality, cost, 8, method).tolist() for method in METHODS[2:]}
    assert selected == {
        "quality-greedy": [1, 2],
        "cost-greedy": [1, 3, 4],
        "ratio-greedy": [0, 1, 3],
        "traditional": [0, 3],
    }


def test_prices_that_add_up_to_the_budget_fit_it():
    assert recruit([1, 1, 1.5], [0.1, 0.2, 0.25], 0.3).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (([1], [1, 2], 5), "one number for each worker"),
        (([np.nan], [1], 5), "finite"),
        (([1], [-1], 5), "0 or more"),
        (([1], [1], np.nan), "0 or more"),
        (([1], [1], 5, "best"), "method must be"),
    ],
)
def test_invalid_input_is_rejected(arguments, reason):
    with pytest.raises(HubbubError, match=reason):
        recruit(*arguments)


def test_evaluate_recruitment_reads_csv_pool(tmp_path):
    (tmp_path / "pool.csv").write_text("Quality,Cost\n0.6,5.1\n0.5,5\n0.5,5\n")
    command = ["evaluate", "recruitment", str(tmp_path / "pool.csv"), "--budget", "10"]
    lines = CliRunner().invoke(hubbub, command).output.splitlines()
    rows = [[cell.strip() for cell in line.split("|")] for line in lines]
    optimum_share_by_method = {row[2]: row[7] for row in rows[4:10]}
    assert (optimum_share_by_method["exact"], optimum_share_by_method["ratio-greedy"]) == (
        "1.0000",
        "0.6000",
    )
