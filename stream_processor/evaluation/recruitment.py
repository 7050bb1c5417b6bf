"""The recruitment paper's experiments: total and mean quality by method, and convergence."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.recruitment import (
    METHODS,
    compute_worker_quality,
    measure_convergence,
    recruit,
)
from stream_processor.model.arrays import FloatArray

POOL_SIZES = (50, 100, 150, 200)
COST_RANGE = (1, 10)  # The paper does not state its cost range.
BUDGET_STEPS = 100_000
REPORTED_GENERATIONS = (0, 10, 25, 50, 100, 200)


class Pool(NamedTuple):
    """The quality and cost of each candidate worker."""

    quality: FloatArray
    cost: FloatArray


def generate_random_pools(pool_count: int, seed: int) -> dict[int, list[Pool]]:
    """Return `pool_count` random pools for each size. Quality factors are uniform from 0 to 1."""
    rng = np.random.default_rng(seed)
    return {
        size: [
            Pool(
                compute_worker_quality(*rng.random((4, size))),
                rng.uniform(*COST_RANGE, size).round(2),
            )
            for _ in range(pool_count)
        ]
        for size in POOL_SIZES
    }


def parse_pool(table: pl.DataFrame) -> Pool:
    """Return the pool in `table`. Raises `HubbubError` without numeric `quality` and `cost`."""
    table = table.rename(lambda name: name.strip().lower())
    for name in ("quality", "cost"):
        if name not in table or not table[name].dtype.is_numeric():
            raise HubbubError(f"the table of workers needs a numeric column named {name}")
    return Pool(*table["quality", "cost"].cast(pl.Float64).to_numpy().T)


def compute_quality_upper_bound(pool: Pool, budget: float) -> float:
    """Return an upper bound on the total quality, by dynamic programming over budget steps.

    Costs are rounded down to a step, so the bound is the optimum if no cost needs rounding.
    """
    best_quality = np.zeros(BUDGET_STEPS + 1)
    for quality, cost in zip(*pool, strict=True):
        if cost <= budget:
            steps = int(cost / budget * BUDGET_STEPS + 1e-6) if cost else 0
            best_quality[steps:] = np.maximum(
                best_quality[steps:], best_quality[: len(best_quality) - steps] + quality
            )
    return float(best_quality[-1])


def compare_recruitment_methods(
    pools: Mapping[int, Sequence[Pool]], budget: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Run every recruitment method on `pools`, which are keyed by size.

    Returns:
        The mean results for each pool size and method, and the genetic methods' mean fraction of
        the optimum by generation.

    Raises:
        HubbubError: A pool has no worker with a positive quality within `budget`.
    """
    outcomes, curves = [], []
    for size, pools_of_size in pools.items():
        for seed, pool in enumerate(pools_of_size):
            selections = {method: recruit(*pool, budget, method, seed) for method in METHODS}
            if not len(selections["exact"]):
                raise HubbubError("no worker with a positive quality is within the budget")
            upper_bound = compute_quality_upper_bound(pool, budget)
            for method, selected in selections.items():
                total_quality = pool.quality[selected].sum()
                outcomes.append(
                    {
                        "workers": size,
                        "method": method,
                        "hired": len(selected),
                        "spent": pool.cost[selected].sum(),
                        "total_quality": total_quality,
                        "mean_quality": total_quality / len(selected),
                        "of_optimum": total_quality / upper_bound,
                    }
                )
            for method, is_improved in (("genetic", True), ("WR-GA as published", False)):
                optimum_fractions = (
                    measure_convergence(*pool, budget, seed, is_improved) / upper_bound
                )
                by_generation = {
                    str(generation): optimum_fractions[generation]
                    for generation in REPORTED_GENERATIONS
                }
                curves.append({"workers": size, "method": method, **by_generation})

    def group_by_method(rows: Sequence[Mapping[str, object]]) -> pl.dataframe.group_by.GroupBy:
        return pl.DataFrame(rows).group_by("workers", "method", maintain_order=True)

    worst_pool = pl.col("of_optimum").min().alias("worst_pool")
    return group_by_method(outcomes).agg(pl.all().mean(), worst_pool), group_by_method(
        curves
    ).mean()
