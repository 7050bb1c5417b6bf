"""Fit the transport mode model, after cross-validating it on MobilityNet with days left out.

The training data is MobilityNet (Shankari et al., BSD-3-Clause), the tracks of Statistics
Netherlands and Utrecht University (EUPL 1.2), and synthetic tracks, each at several sampling rates.
GeoLife is for research use only, so it must never be added.

Usage: python -m benchmarks.fit_mode_model --data DATA
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.neural_network import MLPClassifier

from benchmarks.synthetic_legs import PROFILES, STEADY_PROFILES, generate_tracks
from edge_agent.schema import MODES
from stream_processor.analytics.device import (
    create_device_states,
    get_open_records,
    update_device_states,
)
from stream_processor.analytics.mobility import mode_features, modes
from stream_processor.analytics.mobility.places import find_places
from stream_processor.analytics.mobility.trips import build_trips_and_legs
from stream_processor.analytics.mobility.waypoints import WaypointArray, build_waypoints
from stream_processor.evaluation import modes as evaluation
from stream_processor.evaluation.stays import read_samples
from stream_processor.formats import ReadOptions
from stream_processor.model.localtime import to_datetime
from stream_processor.model.records import STAY_DTYPE, StayArray, concatenate_records
from stream_processor.model.samples import SAMPLE_COLUMNS, to_sample_records
from stream_processor.settings import Settings

MODEL_PATH = Path(modes.__file__).with_name(modes.MODEL_FILE)
CREDIT = (
    "Fitted to MobilityNet (Shankari et al., 2020, BSD-3-Clause), to tracks by Statistics"
    " Netherlands and Utrecht University (EUPL 1.2), and to synthetic tracks."
)
SETTINGS = Settings()
SOURCE_SHARES = {"mobilitynet": 0.47, "ssi": 0.03, "synthetic": 0.44, "steady": 0.06}
INTERVAL_WEIGHTS = {1: 4, 30: 1, 60: 1, 120: 0.5, 300: 1.5}  # by the seconds between fixes
SYNTHETIC_SOURCES = {"synthetic": (PROFILES, 1_500, 0.2), "steady": (STEADY_PROFILES, 400, 0.7)}
EXAMPLE_COUNT, EPOCH_COUNT, AVERAGED_EPOCHS = 150_000, 18, 8
HIDDEN_SIZES, L2_PENALTY = (64, 32), 0.2
MAX_STEP_S, MAX_STEP_WEIGHT_S = 1_500, 300
FOLD_COUNT = 6
# A MobilityNet device is named after its route and day, and then its phone, as in train4-ios-3.
FOLD = pl.col("device").str.extract(r"(\d+)").cast(pl.Int64) // 2 % FOLD_COUNT


class Tracks(NamedTuple):
    """A data set after the device stage. A device's key is its index in `devices`."""

    devices: pl.Series
    stays: StayArray
    place_ids: pl.Series
    waypoints: WaypointArray


class Examples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    folds: np.ndarray


def process_tracks(samples: pl.DataFrame) -> Tracks:
    samples = samples.unique(["device", "time"], keep="first").sort("device", "time")
    runs = samples["device"].rle().struct.unnest()
    states = create_device_states(np.arange(len(runs), dtype=np.uint64))
    bounds = np.append(0, runs["len"].cum_sum())
    update = update_device_states(states, bounds, to_sample_records(samples), SETTINGS)
    stays = concatenate_records([update.stays, get_open_records(states, SETTINGS)[0]], STAY_DTYPE)
    stays = stays[np.lexsort((stays["start"], stays["device"]))]
    place_ids, _ = find_places(stays, np.ones(len(stays), bool), SETTINGS)
    waypoints = build_waypoints(stays, place_ids, update.travel_points, SETTINGS.stays)
    return Tracks(runs["value"], stays, place_ids, waypoints)


def build_examples(samples: pl.DataFrame, truth: pl.DataFrame) -> Examples:
    """Return the labeled steps of `samples` at each sampling rate.

    A wait counts as walking. A tram moves like a bus, so only railways can identify it.
    """
    truth = truth.filter(pl.col("label") != "tram")
    truth = truth.with_columns(mode=pl.when(label="stop").then(pl.lit("walking")).otherwise("mode"))
    parts = []
    for interval_s, weight in INTERVAL_WEIGHTS.items():
        slot = pl.col("time").dt.epoch("s") // interval_s
        tracks = process_tracks(samples.filter(slot.is_first_distinct().over("device")))
        waypoints = tracks.waypoints
        durations_s = mode_features.compute_step_durations_s(waypoints)
        midpoints_ms = waypoints["time"] - (durations_s * 500).astype(np.int64)
        steps = pl.DataFrame({"device": tracks.devices[waypoints["device"]], "time": midpoints_ms})
        labels = evaluation.look_up_modes(steps, truth).cast(pl.Enum(MODES)).to_physical()
        is_used = labels.is_not_null().to_numpy() & (durations_s > 0) & (durations_s < MAX_STEP_S)
        columns = (
            mode_features.compute_mode_features(waypoints),
            labels.fill_null(0).to_numpy(),
            weight * np.minimum(durations_s, MAX_STEP_WEIGHT_S),
            steps.select(FOLD).to_series().to_numpy(),
        )
        parts.append([column[is_used] for column in columns])
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def fit_model(sources: dict[str, Examples], excluded_fold: int | None = None) -> modes.ModeModel:
    """Fit the model to steps that are drawn in proportion to their duration."""
    rng, parts = np.random.default_rng(0), []
    for name, examples in sources.items():
        weights = examples.weights * ((name != "mobilitynet") | (examples.folds != excluded_fold))
        count = round(EXAMPLE_COUNT * SOURCE_SHARES[name])
        rows = rng.choice(len(weights), count, p=weights / weights.sum())
        parts.append((examples.features[rows], examples.labels[rows]))
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    means, scales = features.mean(axis=0), features.std(axis=0) + 0.05
    network = MLPClassifier(
        HIDDEN_SIZES,
        alpha=L2_PENALTY,
        batch_size=512,
        learning_rate_init=0.003,
        random_state=np.random.RandomState(0),
    )
    features, snapshots = (features - means) / scales, []
    for _ in range(EPOCH_COUNT):
        network.partial_fit(features, labels, classes=range(modes.AIR))
        snapshots.append([array.copy() for array in network.coefs_ + network.intercepts_])
    # The mean of the last epochs' weights varies less with the seed than the last epoch's.
    arrays = [np.mean(values, axis=0) for values in zip(*snapshots[-AVERAGED_EPOCHS:], strict=True)]
    layer_count = len(network.coefs_)
    (weights, *later_weights), (biases, *later_biases) = arrays[:layer_count], arrays[layer_count:]
    # The standardization is folded into the first layer.
    return modes.ModeModel(
        [weights / scales[:, None], *later_weights],
        [biases - means / scales @ weights, *later_biases],
    )


def predict_legs(tracks: Tracks, model: modes.ModeModel) -> pl.DataFrame:
    step_modes = modes.classify_steps(tracks.waypoints, model)
    _, legs = build_trips_and_legs(tracks.waypoints, step_modes, tracks.stays, tracks.place_ids, {})
    return legs.with_columns(
        to_datetime(pl.col("start", "end")), device=tracks.devices[legs["key"]]
    )


def load_datasets(data_directory: Path) -> dict[str, tuple[pl.DataFrame, pl.DataFrame]]:
    """Return the samples and the true legs of each of SOURCE_SHARES."""
    datasets = {
        name: (
            read_samples(data_directory / "modes" / name / "full.csv.gz", ReadOptions()),
            evaluation.read_true_legs(data_directory / "modes" / name / "truth.csv", ReadOptions()),
        )
        for name in ("mobilitynet", "ssi")
    }
    for name, arguments in SYNTHETIC_SOURCES.items():
        fixes, truth = generate_tracks(*arguments)
        fixes = fixes.with_columns(to_datetime(pl.col("time") * 1000))
        datasets[name] = (
            pl.concat([SAMPLE_COLUMNS.to_frame(), fixes], how="diagonal"),
            truth.with_columns(pl.col("start", "end") * 1000, label="mode"),
        )
    return datasets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the data sets")
    parser.add_argument("--legs", type=Path, help="write the cross-validated legs to this CSV file")
    arguments = parser.parse_args()
    datasets = load_datasets(arguments.data)
    sources = {name: build_examples(*dataset) for name, dataset in datasets.items()}

    samples, truth = datasets["mobilitynet"]
    tracks = process_tracks(samples)
    legs = pl.concat(
        predict_legs(tracks, fit_model(sources, fold)).filter(FOLD.eq(fold))
        for fold in range(FOLD_COUNT)
    )
    print("MobilityNet, with days left out")
    print(
        evaluation.compare_mode_classifiers(
            evaluation.build_labeled_intervals(samples, truth), legs
        )
    )
    if arguments.legs:
        legs.select("device", "start", "end", "mode").write_csv(arguments.legs)

    layers = {
        name: [array.astype(float).round(4).tolist() for array in arrays]
        for name, arrays in fit_model(sources)._asdict().items()
    }
    MODEL_PATH.write_text(json.dumps({"credit": CREDIT, **layers}, separators=(",", ":")) + "\n")
    print(f"Wrote {MODEL_PATH}")


if __name__ == "__main__":
    main()
