"""Selection of the workers with the highest total quality within a budget: a 0/1 knapsack.

`exact` sorts the workers by efficiency (quality per cost) and starts from the prefix that fits. It
then reconsiders workers in both directions from the break item, the first that does not fit. It
keeps each state that no cheaper state dominates and whose fractional upper bound exceeds the best
solution. Costs are never rounded. The Pareto front is small unless quality is almost proportional
to cost. States of nearly equal quality are then merged, which bounds time and memory.

`genetic` is WR-GA: roulette selection, single-point and multi-point crossover and bit mutation. It
has three additions: each child is repaired to fit and fill the budget, the elite survives, and
selection uses the fitness above the minimum, because raw totals are too similar to select on.
"""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.errors import HubbubError
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.arrays import BoolArray, FloatArray

Method = Literal["exact", "genetic", "quality-greedy", "cost-greedy", "ratio-greedy", "traditional"]
METHODS: tuple[Method, ...] = get_args(Method)

PAST_QUALITY_WEIGHT = 0.2  # This is the paper's gamma, for which it gives no value.
RELATIVE_TOLERANCE = 1e-12  # It lets costs of 0.1 and 0.2 fit a budget of 0.3.
MAX_TOTAL_STATES = 20_000_000
POPULATION_SIZE, ELITE_COUNT, GENERATION_COUNT = 100, 2, 200


def compute_worker_quality(
    ability: ArrayLike, reputation: ArrayLike, popularity: ArrayLike, past_quality: ArrayLike
) -> FloatArray:
    """Return each worker's term of the paper's Eq. 3."""
    current_quality = np.multiply(ability, reputation) * np.asarray(popularity)
    return np.asarray(current_quality + PAST_QUALITY_WEIGHT * np.asarray(past_quality), float)


def recruit(
    quality: ArrayLike, cost: ArrayLike, budget: float, method: Method = "exact", seed: int = 0
) -> NDArray[np.intp]:
    """Select the workers to hire, at a total cost of at most `budget`.

    Args:
        quality: Each worker's quality. A worker with a quality of 0 or less is never selected.
        cost: Each worker's cost, in the unit of `budget`.
        budget: The maximum total cost.
        method: One of `METHODS`. All except `exact` and `genetic` are baselines.
        seed: The random seed, which only `genetic` uses.

    Returns:
        The indices of the selected workers, in ascending order.

    Raises:
        HubbubError: `method` is unknown, the lengths differ, a quality or cost is not finite, or a
            cost or `budget` is negative.

    >>> recruit(quality=[0.6, 0.5, 0.5], cost=[5.1, 5, 5], budget=10).tolist()
    [1, 2]
    """
    qualities, costs = _validate_inputs(quality, cost, budget, method)
    capacity = float(budget) * (1 + RELATIVE_TOLERANCE)
    order = _sort_by_efficiency(qualities, costs, capacity)
    if method == "quality-greedy":
        order = order[np.argsort(-qualities[order], kind="stable")]
    elif method == "cost-greedy":
        order = order[np.argsort(costs[order], kind="stable")]
    elif method == "traditional" and len(order):
        order = np.sort(order[qualities[order] >= np.median(qualities[order])])
    qualities, costs = qualities[order], costs[order]
    if costs.sum() <= capacity:
        return np.sort(order)
    if method == "exact":
        is_selected = _solve_exact(qualities, costs, capacity)
    elif method == "genetic":
        is_selected, _ = _solve_genetic(qualities, costs, capacity, seed, is_improved=True)
    else:
        is_selected = _select_greedily(costs, capacity)
    return np.sort(order[is_selected])


def measure_convergence(
    quality: FloatArray, cost: FloatArray, budget: float, seed: int, is_improved: bool
) -> FloatArray:
    """Return the genetic method's best total quality after each generation.

    If `is_improved` is false, the paper's algorithm runs without the three additions.
    """
    order = _sort_by_efficiency(quality, cost, budget)
    return _solve_genetic(quality[order], cost[order], budget, seed, is_improved)[1]


def _validate_inputs(
    quality: ArrayLike, cost: ArrayLike, budget: float, method: str
) -> tuple[FloatArray, FloatArray]:
    if method not in METHODS:
        raise HubbubError(f"method must be one of {', '.join(METHODS)}")
    qualities, costs = np.asarray(quality, float), np.asarray(cost, float)
    if qualities.ndim != 1 or qualities.shape != costs.shape:
        raise HubbubError("quality and cost must each hold one number for each worker")
    if not (np.isfinite(qualities).all() and np.isfinite(costs).all()):
        raise HubbubError("every quality and cost must be a finite number")
    if (costs < 0).any() or not budget >= 0:
        raise HubbubError("the costs and the budget must be 0 or more")
    return qualities, costs


def _sort_by_efficiency(quality: FloatArray, cost: FloatArray, budget: float) -> NDArray[np.intp]:
    """Return the affordable workers with a positive quality, by descending quality per cost."""
    candidates = np.flatnonzero((quality > 0) & (cost <= budget))
    return candidates[np.argsort(cost[candidates] / quality[candidates], kind="stable")]


def _select_greedily(cost: FloatArray, budget: float) -> BoolArray:
    is_selected = np.zeros(len(cost), bool)
    for worker, price in enumerate(cost.tolist()):
        if price <= budget:
            is_selected[worker] = True
            budget -= price
    return is_selected


def _solve_exact(quality: FloatArray, cost: FloatArray, budget: float) -> BoolArray:
    """Return the optimal selection. Workers must be sorted by efficiency and must not all fit."""
    worker_count = len(cost)
    break_index = min(int(np.cumsum(cost).searchsorted(budget, "right")), worker_count - 1)
    with np.errstate(divide="ignore"):
        efficiency = np.append(np.minimum(quality / cost, 1e200), 0)
    max_states = max(MAX_TOTAL_STATES // worker_count, 200)
    total_cost = cost[:break_index].sum(keepdims=True)
    total_quality = quality[:break_index].sum(keepdims=True)
    best_quality, best_step, best_row = total_quality[0], 0, 0
    # Each step doubles the states by toggling one worker. It records the worker, the previous state
    # count and the rows that remain after pruning.
    steps: list[tuple[int, int, NDArray[np.int32]]] = []
    next_removal, next_addition = break_index - 1, break_index
    while len(total_cost) and (next_removal >= 0 or next_addition < worker_count):
        if next_addition < worker_count and (next_removal < 0 or len(steps) % 2 == 0):
            worker, sign, next_addition = next_addition, 1, next_addition + 1
        else:
            worker, sign, next_removal = next_removal, -1, next_removal - 1
        state_count = len(total_cost)
        total_cost = np.concatenate([total_cost, total_cost + sign * cost[worker]])
        total_quality = np.concatenate([total_quality, total_quality + sign * quality[worker]])
        feasible_quality = np.where(total_cost <= budget, total_quality, 0)
        if feasible_quality.max() > best_quality:
            best_quality = feasible_quality.max()
            best_step = len(steps) + 1
            best_row = int(feasible_quality.argmax())

        # For the upper bound, unused budget gains at most the efficiency of `next_addition`, and an
        # excess loses at least that of `next_removal`.
        rate = np.where(
            total_cost <= budget,
            efficiency[next_addition],
            efficiency[next_removal] if next_removal >= 0 else 1e200,
        )
        rows = np.flatnonzero(
            total_quality + (budget - total_cost) * rate > best_quality * (1 + RELATIVE_TOLERANCE)
        )
        rows = _select_pareto_front(
            rows[np.argsort(total_cost[rows], kind="stable")], total_quality, max_states
        )
        steps.append((worker, state_count, rows.astype(np.int32)))
        total_cost, total_quality = total_cost[rows], total_quality[rows]

    is_selected = np.arange(worker_count) < break_index
    for step in reversed(range(best_step)):
        worker, state_count, _ = steps[step]
        is_toggled, parent = divmod(best_row, state_count)
        is_selected[worker] ^= bool(is_toggled)
        best_row = int(steps[step - 1][2][parent]) if step else 0
    return is_selected


def _select_pareto_front(
    rows_by_cost: NDArray[np.intp], total_quality: FloatArray, max_states: int
) -> NDArray[np.intp]:
    """Return the rows with a higher quality than every cheaper row.

    If there are more than `max_states`, only the cheapest of each quality band is returned.
    """
    running_max = np.maximum.accumulate(total_quality[rows_by_cost])
    rows = rows_by_cost[np.diff(running_max, prepend=-np.inf) > 0]
    if len(rows) <= max_states:
        return rows
    band = np.floor(
        (total_quality[rows] - running_max[0]) / (running_max[-1] - running_max[0]) * max_states
    )
    return np.asarray(rows[np.diff(band, prepend=-1) > 0])


def _solve_genetic(
    quality: FloatArray, cost: FloatArray, budget: float, seed: int, is_improved: bool
) -> tuple[BoolArray, FloatArray]:
    """Return the best chromosome of all generations, and the best fitness after each."""
    rng = np.random.default_rng(seed)
    worker_count = len(cost)
    # With the paper's probability of 0.5 per gene, no chromosome would fit a small budget.
    population = rng.random((POPULATION_SIZE, worker_count)) < budget / cost.sum()
    best_chromosome, history = np.zeros(worker_count, bool), np.zeros(GENERATION_COUNT + 1)
    for generation in range(GENERATION_COUNT + 1):
        if is_improved:
            _repair_population(population, cost, budget)
        fitness = np.where(population @ cost <= budget, population @ quality, 0)
        if fitness.max() > quality[best_chromosome].sum():
            best_chromosome = population[fitness.argmax()].copy()
        history[generation] = quality[best_chromosome].sum()

        selection_weights = fitness - is_improved * fitness.min() + 1e-12
        if is_improved:
            # Chromosomes of equal fitness share one selection weight. Otherwise copies of one would
            # soon fill the population.
            distinct_indices = np.unique(fitness, return_index=True)[1]
            selection_weights = selection_weights * np.isin(
                np.arange(POPULATION_SIZE), distinct_indices
            )
        first_parents, second_parents = population[
            rng.choice(
                POPULATION_SIZE, (2, POPULATION_SIZE), p=selection_weights / selection_weights.sum()
            )
        ]
        children = np.where(_draw_crossover_masks(worker_count, rng), first_parents, second_parents)
        for _ in range(3 if is_improved else 1):
            children[
                np.arange(POPULATION_SIZE), rng.integers(0, worker_count, POPULATION_SIZE)
            ] ^= True
        if is_improved:
            children[np.arange(POPULATION_SIZE), _draw_selected_workers(children, rng)] = False
            children[:ELITE_COUNT] = population[distinct_indices[-ELITE_COUNT:]]
        population = children
    return best_chromosome, history


def _draw_selected_workers(population: BoolArray, rng: np.random.Generator) -> NDArray[np.intp]:
    return np.asarray((population * rng.random(population.shape, np.float32)).argmax(axis=1))


def _draw_crossover_masks(worker_count: int, rng: np.random.Generator) -> BoolArray:
    """Return masks of the first parent's genes. Half have one cut point, and half have four."""
    cut_points = np.zeros((POPULATION_SIZE, worker_count), bool)
    cut_points[np.arange(POPULATION_SIZE), rng.integers(0, worker_count, POPULATION_SIZE)] = True
    multi_point = np.arange(0, POPULATION_SIZE, 2)
    cut_points[multi_point, rng.integers(0, worker_count, (3, len(multi_point)))] = True
    return np.logical_xor.accumulate(cut_points, axis=1)


@compile_kernel
def _repair_population(population: BoolArray, cost: FloatArray, budget: float) -> None:
    """Keep the selected workers that fit, then add others that fit, in order of efficiency."""
    for chromosome in population:
        remaining_budget = budget
        for was_selected in (True, False):
            for worker in range(len(cost)):
                if chromosome[worker] == was_selected:
                    chromosome[worker] = cost[worker] <= remaining_budget
                    remaining_budget -= cost[worker] * chromosome[worker]
