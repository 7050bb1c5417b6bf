"""Assigns a transport mode to each step of a trip.

A small neural network gives each step's probabilities from its movement. What the phone reported,
and the railways, are added as log-odds. The Viterbi algorithm then finds the best sequence of
modes, with a cost for each change. `benchmarks/fit_mode_model.py` fits the network.
"""

import functools
import json
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from edge_agent.schema import MODES
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility import mode_features
from stream_processor.analytics.mobility.railways import compute_rail_log_odds
from stream_processor.analytics.mobility.waypoints import WaypointArray, find_run_bounds
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.osm import OsmExtract

WALKING, CYCLING, ROAD, RAIL, AIR = range(len(MODES))
MODEL_FILE = "mode_model.json"
CHUNK_ROWS = 5_000  # so that the features fit in the CPU cache

MIN_PROBABILITIES = np.array([0.04, 0.02, 0.04, 0.02])  # they bound the evidence of one step
MIN_RIDE_MPS = 2.0  # a trip that is never faster is a walk, not a traffic jam
MAX_EVIDENCE_S = 160  # a longer step counts as this long
# Most trips start and end with a walk, whereas a slow part between two rides is often a traffic
# jam. So the decoder has a state for each mode, and two more for those walks.
FIRST_WALK, LAST_WALK = len(MODES), len(MODES) + 1
MODE_OF_STATE = np.array([*range(len(MODES)), WALKING, WALKING])
STATE_LOG_ODDS = np.array([-1.2, 1, 0, 0.5, 0, -0.4, -0.4])
# In log-odds times seconds. A change of vehicle costs as much as one with a walk in between.
ACCESS_COST, TRANSFER_COST = 200.0, 450.0

# No training set has flights or activities, so these are set by hand.
MIN_AIR_MPS, MIN_AIR_M = 110.0, 20_000.0
MIN_SILENT_AIR_MPS, MIN_SILENT_AIR_M = 40.0, 300_000.0
MIN_TAKEOFF_MPS = 30.0
AIR_LOG_ODDS, STATED_LOG_ODDS = 5.0, 1_000.0
ACTIVITY_LOG_ODDS = np.array(  # a row for each of ACTIVITIES, and the last for none
    [[0, 0, 0, 0, 0], [4, -2, 0, 0, 0], [0, 5, 0, 0, 0], [0, 0, 5, 5, 5], [0, 0, 0, 0, 0]], float
)


class ModeModel(NamedTuple):
    """A perceptron with ReLU layers. Its outputs are the modes from WALKING to RAIL."""

    weights: list[FloatArray]
    biases: list[FloatArray]

    def predict_probabilities(self, features: NDArray[np.float32]) -> FloatArray:
        values = features @ self.weights[0] + self.biases[0]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            values = np.maximum(values, 0) @ weights + biases
        odds = np.exp(values - values.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@functools.cache
def load_bundled_model() -> ModeModel:
    """Load the model from the package's `MODEL_FILE`."""
    model = json.loads(resources.files(__package__).joinpath(MODEL_FILE).read_bytes())
    return ModeModel(*([np.array(layer) for layer in model[name]] for name in ModeModel._fields))


def classify_steps(
    waypoints: WaypointArray, model: ModeModel, extract: OsmExtract | None = None
) -> IntArray:
    """Return the index in MODES of the step to each waypoint.

    A trip's modes do not depend on the other trips. Its first waypoint has the first step's mode.
    """
    first, _ = find_run_bounds(waypoints["trip"])
    chunk_starts = first[np.flatnonzero(np.diff(first // CHUNK_ROWS))]
    chunks = np.split(waypoints, chunk_starts[chunk_starts > 0]) if len(waypoints) else []
    # The matrices are small, and idle BLAS threads would spin between the products.
    with _get_thread_controller().limit(limits=1, user_api="blas"):
        modes = [_classify_chunk(chunk, model, extract) for chunk in chunks]
    return np.concatenate([np.empty(0, np.int64), *modes])


_get_thread_controller = functools.cache(ThreadpoolController)  # it inspects every loaded library


def _classify_chunk(
    waypoints: WaypointArray, model: ModeModel, extract: OsmExtract | None
) -> IntArray:
    probabilities = model.predict_probabilities(mode_features.compute_mode_features(waypoints))
    first, last = find_run_bounds(waypoints["trip"])
    top_speeds = np.maximum.reduceat(mode_features.compute_step_speeds_mps(waypoints), first)
    probabilities[np.repeat(top_speeds < MIN_RIDE_MPS, last - first + 1)] = np.eye(AIR)[WALKING]
    log_odds = np.column_stack(
        [np.log(probabilities + MIN_PROBABILITIES), _compute_air_log_odds(waypoints)]
    )
    if extract is not None:
        # A walk or a ride beside a track is no evidence, so only the share of `road` moves.
        motorized = np.logaddexp(log_odds[:, ROAD], log_odds[:, RAIL])
        log_odds[:, RAIL] += compute_rail_log_odds(waypoints, extract)
        excess = np.logaddexp(log_odds[:, ROAD], log_odds[:, RAIL]) - motorized
        log_odds[:, ROAD : RAIL + 1] -= excess[:, None]
    log_odds += ACTIVITY_LOG_ODDS[waypoints["activity"]]
    stated = np.where(waypoints["mode"] >= 0, waypoints["mode"], np.roll(waypoints["mode"], 1))
    log_odds[stated >= 0, stated[stated >= 0]] += STATED_LOG_ODDS

    weights_s = np.minimum(mode_features.compute_step_durations_s(waypoints), MAX_EVIDENCE_S)
    scores = (log_odds[:, MODE_OF_STATE] + STATE_LOG_ODDS) * weights_s[:, None]
    states = _decode_states(scores, _build_change_costs(), first, last)
    return MODE_OF_STATE[states]


def _build_change_costs() -> FloatArray:
    """Return the cost of a change from each state (row) to each state (column)."""
    costs = np.full((len(MODE_OF_STATE), len(MODE_OF_STATE)), 2 * TRANSFER_COST)
    costs[WALKING] = costs[:, WALKING] = TRANSFER_COST
    costs[FIRST_WALK] = costs[:, LAST_WALK] = ACCESS_COST
    costs[:, FIRST_WALK] = costs[LAST_WALK] = np.inf
    np.fill_diagonal(costs, 0)
    return costs


def _compute_air_log_odds(waypoints: WaypointArray) -> FloatArray:
    """Favor `air` for a run of fast steps that includes a long distance at an aircraft's speed."""
    speeds, steps_m = mode_features.compute_step_speeds_mps(waypoints), waypoints["step_m"]
    is_fast = speeds > MIN_TAKEOFF_MPS
    first, last = find_run_bounds(is_fast.astype(np.int8))
    is_silent_flight = (speeds > MIN_SILENT_AIR_MPS) & (steps_m > MIN_SILENT_AIR_M)
    flown_m = np.add.reduceat(steps_m * ((speeds > MIN_AIR_MPS) | is_silent_flight), first)
    is_flight = flown_m > np.maximum(MIN_AIR_M, np.add.reduceat(steps_m, first) / 2)
    return np.where(np.repeat(is_flight, last - first + 1), AIR_LOG_ODDS, -AIR_LOG_ODDS)


@compile_kernel
def _decode_states(
    scores: FloatArray, costs: FloatArray, first: IntArray, last: IntArray
) -> IntArray:
    """Return the states that maximize each trip's `scores` minus the `costs` of its changes."""
    states, previous_states = np.zeros(len(scores), np.int64), np.zeros(scores.shape, np.int8)
    totals = scores.copy()
    for trip in range(len(first)):
        for row in range(first[trip] + 1, last[trip] + 1):
            for state in range(len(costs)):
                best_total = -np.inf
                for previous in range(len(costs)):
                    total = totals[row - 1, previous] - costs[previous, state]
                    if total > best_total:
                        best_total, previous_states[row, state] = total, previous
                totals[row, state] += best_total
        states[last[trip]] = totals[last[trip]].argmax()
        for row in range(last[trip], first[trip], -1):
            states[row - 1] = previous_states[row, states[row]]
    return states
