"""Fit the `field` indoor trees and context weights, cross-validate them and write them.

Usage: python -m benchmarks.fit_indoor_model --data DATA

DATA/extrasensory/minutes.csv.gz holds minutes that participants reported as indoors or outside
(Vaizman, Ellis and Lanckriet, ExtraSensory, 2017, public on condition of citation).
DATA/falcon/walks.csv.gz holds walks in and out of buildings (Falcon and Schulzrinne, 2018, MIT
license). With --quick nothing is written.
"""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks.timing import parse_arguments
from stream_processor.analytics.environment import classifier, context
from stream_processor.analytics.environment.classifier import SensorHistoryArray, TreeArray
from stream_processor.evaluation.environment import (
    BASELINE_PROBABILITY,
    WALK_START_MS,
    compute_balanced_accuracy,
    read_labeled_samples,
)
from stream_processor.formats import ReadOptions
from stream_processor.model.records import SampleArray
from stream_processor.model.samples import SAMPLE_COLUMNS, to_sample_records

CREDIT = (
    "Fitted to ExtraSensory (Vaizman, Ellis and Lanckriet, 2017) and to the walks of Falcon and "
    "Schulzrinne (2018)"
)
SOURCES = {"extrasensory": ("minutes.csv.gz", 1.0), "falcon": ("walks.csv.gz", 0.5)}
SYNTHETIC_SHARE = 0.15
WALK_FOLD_COUNT = 10

# Some rows are repeated without these sensors, so that the model handles missing sensors.
DROPOUT_SENSORS = (
    ["speed_mps"],
    ["charging"],
    ["accuracy_m", "speed_mps"],
)
DROPOUT_WEIGHT = 0.15
# The direction of these features' effects, which the data are too sparse to determine.
MONOTONIC_CONSTRAINTS = {
    "log_accuracy_0s": 1,
    **{name: -1 for name in classifier.FEATURE_NAMES if name.startswith("speed")},
    "has_speed_0s": -1,
    **{name: 1 for name in classifier.FEATURE_NAMES if name.startswith("charging")},
}


def load_datasets(data_directory: Path) -> pl.DataFrame:
    """Load both data sets, with a fold for each person and for each tenth of the walks."""
    frames = [
        read_labeled_samples(data_directory / source / file, ReadOptions()).with_columns(
            source=pl.lit(source), share=share
        )
        for source, (file, share) in SOURCES.items()
    ]
    device_index = pl.col("device").rank("dense").over("source") - 1
    is_walk = pl.col("source") == "falcon"
    return (
        pl.concat(frames)
        .with_columns(
            fold=pl.when(is_walk).then(device_index % WALK_FOLD_COUNT).otherwise(device_index)
        )
        .sort("device", "time")
    )


def generate_synthetic_rows(sequence_count: int = 4000, sequence_length: int = 4) -> pl.DataFrame:
    """Generate sequences for what the data lack: light, which four people had, and accuracy alone.

    Without them the trees overfit those people and classify a lit office as outdoors. Lamps give
    hundreds of lux and daylight thousands, and fixes are less accurate indoors.
    """
    rng, shape = np.random.default_rng(0), (sequence_count, sequence_length)

    def draw_mask(share: float | NDArray[np.float64]) -> NDArray[np.bool_]:
        return rng.random((sequence_count, 1)) < share

    def draw_lognormal(median: NDArray[np.float64], sigma: float) -> NDArray[np.float64]:
        return median * rng.lognormal(
            rng.normal(0, sigma, (sequence_count, 1)), rng.random((sequence_count, 1)), shape
        )

    is_indoor = draw_mask(0.5)
    is_moving = draw_mask(np.where(is_indoor, 0.1, 0.6))
    has_light = draw_mask(0.7)
    sensors = {
        "accuracy_m": (
            draw_lognormal(np.where(is_indoor, 30.0, 7.0), 0.6),
            draw_mask(0.7) | ~has_light,
        ),
        "light_lux": (draw_lognormal(np.where(is_indoor, 150.0, 6000.0), 0.7), has_light),
        "speed_mps": (
            draw_lognormal(np.where(is_moving, 1.4, 0.05), 0.4).round(1),
            draw_mask(0.6) & has_light,
        ),
        "charging": (
            draw_mask(np.where(is_indoor, 0.3, 0.05)).repeat(sequence_length, 1),
            draw_mask(0.6) & has_light,
        ),
    }
    since_start_ms = np.outer(rng.choice([60_000, 300_000], sequence_count), range(sequence_length))
    rows = pl.DataFrame(
        {
            "device": np.repeat(np.arange(sequence_count), sequence_length).astype(str),
            "time": WALK_START_MS + since_start_ms.ravel(),
            "truth": np.repeat(is_indoor, sequence_length),
            **{
                name: np.where(is_present, values, np.nan).ravel()
                for name, (values, is_present) in sensors.items()
            },
        },
        nan_to_null=True,
    ).cast({"time": SAMPLE_COLUMNS["time"], "charging": pl.Boolean})
    rows = rows.with_columns(source=pl.lit("synthetic"), share=SYNTHETIC_SHARE, fold=-1)
    return pl.concat([SAMPLE_COLUMNS.to_frame(), rows], how="diagonal")


def build_classifier_inputs(
    rows: pl.DataFrame,
) -> tuple[SensorHistoryArray, NDArray[np.int64], SampleArray]:
    device_indices = rows["device"].rle_id().to_numpy().astype(np.int64)
    return (
        np.zeros(device_indices[-1] + 1, classifier.SENSOR_HISTORY_DTYPE),
        device_indices,
        to_sample_records(rows),
    )


def add_features(rows: pl.DataFrame, weight: float, stride: int) -> pl.DataFrame:
    features = classifier.compute_features(*build_classifier_inputs(rows))
    return rows.with_columns(features=features, weight=weight * stride).gather_every(stride)


def build_training_set(rows: pl.DataFrame) -> pl.DataFrame:
    """Build weighted examples. Adjacent rows are highly correlated, so they are subsampled."""
    minutes = rows.filter(source="extrasensory")
    variants = [add_features(rows, 1.0, 2), add_features(minutes.gather_every(5), 1.5, 2)]
    for sensors in DROPOUT_SENSORS:
        source_rows = minutes if "accuracy_m" in sensors else rows
        masked = source_rows.with_columns(
            pl.lit(None, rows[name].dtype).alias(name) for name in sensors
        )
        variants.append(add_features(masked, DROPOUT_WEIGHT, 5))
    return pl.concat(
        [*variants, add_features(generate_synthetic_rows(), 1.0, 1)], how="diagonal_relaxed"
    )


def fit_trees(rows: pl.DataFrame) -> TreeArray:
    """Fit the trees with balanced classes in each data set, downweighting prolific labelers."""
    weight = pl.col("weight")
    is_extrasensory = pl.col("source") == "extrasensory"
    damping = (
        pl.when(is_extrasensory).then(weight.sum().over("device", "truth").sqrt()).otherwise(1)
    )
    rows = rows.with_columns(weight / damping)
    weights = rows.select(weight / weight.sum().over("source", "truth") * pl.col("share"))["weight"]
    model = HistGradientBoostingClassifier(
        max_iter=80,
        max_features=0.3,
        max_depth=classifier.TREE_DEPTH,
        learning_rate=0.12,
        min_samples_leaf=1000,
        max_bins=63,
        l2_regularization=1,
        monotonic_cst=[MONOTONIC_CONSTRAINTS.get(name, 0) for name in classifier.FEATURE_NAMES],
        early_stopping=False,
        random_state=0,
    ).fit(rows["features"].to_numpy(), rows["truth"], sample_weight=weights / weights.mean())
    # The classes are balanced, so the initial log-odds are 0 and no intercept is needed.
    return np.array(
        [to_full_tree(tree.nodes) for (tree,) in model._predictors], classifier.TREE_DTYPE
    )


def to_full_tree(nodes: NDArray[Any]) -> tuple[Any, ...]:
    """Convert scikit-learn's `nodes` to a full binary tree by replicating its shallow leaves."""
    order = [nodes[0]]
    for split in range(classifier.SPLIT_COUNT):
        node = order[split]
        order += [node, node] if node["is_leaf"] else [nodes[node["left"]], nodes[node["right"]]]
    splits, leaves = (
        np.array(order[: classifier.SPLIT_COUNT]),
        np.array(order[classifier.SPLIT_COUNT :]),
    )
    threshold = np.minimum(splits["num_threshold"], 1e9)
    return splits["feature_idx"], threshold, splits["missing_go_to_left"] == 0, leaves["value"]


def cross_validate(rows: pl.DataFrame, training: pl.DataFrame, folds: list[int]) -> pl.DataFrame:
    scored = []
    for fold in folds:
        test_rows = rows.filter(fold=fold)
        trees = fit_trees(training.filter(pl.col("fold") != fold))
        scored.append(
            test_rows.with_columns(
                indoor=classifier.predict_indoor_probabilities(
                    trees, *build_classifier_inputs(test_rows)
                )
            )
        )
    return pl.concat(scored)


def fit_context_weights(
    rows: pl.DataFrame, features: context.ContextFeatures, is_training: pl.Expr
) -> context.ContextWeights:
    """Fit to the ExtraSensory `rows` that `is_training` selects, weighted as for the trees."""
    rows = rows.with_columns(neighborhood=features.neighborhood, bias=features.bias).filter(
        is_training, pl.col("indoor").is_not_nan(), source="extrasensory"
    )
    weight = 1 / pl.len().over("device", "truth").sqrt()
    weights = rows.select(weight=weight, truth="truth").select(
        pl.col("weight") / pl.col("weight").sum().over("truth") * pl.len()
    )
    model = LogisticRegression().fit(
        rows.select("neighborhood", "bias").to_numpy(), rows["truth"], weights["weight"]
    )
    return context.ContextWeights(*np.append(model.coef_, model.intercept_).round(3).tolist())


def cross_validate_context(scored: pl.DataFrame) -> tuple[pl.DataFrame, context.ContextWeights]:
    """Add `with_context` to the trees' held-out predictions, and fit the final weights to them."""
    _, device_indices, samples = build_classifier_inputs(scored)
    features = context.compute_context_features(
        device_indices, samples["time"].copy(), scored["indoor"].to_numpy()
    )
    revised = np.empty(len(scored))
    for fold in scored["fold"].unique():
        weights = fit_context_weights(scored, features, pl.col("fold") != fold)
        is_held_out = (scored["fold"] == fold).to_numpy()
        revised[is_held_out] = context.predict_with_context(features, weights)[is_held_out]
    final_weights = fit_context_weights(scored, features, pl.lit(True))
    return scored.with_columns(with_context=revised), final_weights


def print_scores(scored: pl.DataFrame) -> None:
    predictions = {
        "with context": pl.col("with_context"),
        "trees alone": pl.col("indoor"),
        "accuracy threshold": BASELINE_PROBABILITY,
    }
    for (source,), part in scored.drop_nulls("accuracy_m").group_by("source", maintain_order=True):
        print(f"{source}: balanced accuracy on {len(part):,} rows with an accuracy")
        for name, prediction in predictions.items():
            print(
                f"  {name}: {compute_balanced_accuracy(part.with_columns(indoor=prediction)):.3f}"
            )


def write_model(trees: TreeArray, weights: context.ContextWeights) -> None:
    def to_json_list(values: NDArray[Any]) -> list[Any]:
        return [float(str(v)) for v in values] if values.dtype == np.float32 else values.tolist()

    lines = ",\n".join(json.dumps([to_json_list(field) for field in tree]) for tree in trees)
    header = {
        "version": 1,
        "credit": CREDIT,
        "features": classifier.FEATURE_NAMES,
        "fields": trees.dtype.names,
    }
    file = Path(str(resources.files(classifier.__package__) / classifier.MODEL_FILE))
    file.write_text(f'{json.dumps(header)[:-1]}, "trees": [\n{lines}\n]}}\n')
    model = {"version": 1, "credit": CREDIT, "weights": weights._asdict()}
    file.with_name(context.MODEL_FILE).write_text(json.dumps(model, indent=2) + "\n")


def main() -> None:
    arguments = parse_arguments(__doc__)
    if arguments.data is None:
        print("The indoor model needs --data.")
        return
    rows = load_datasets(arguments.data)
    training = build_training_set(rows)
    folds = rows["fold"].unique().to_list()
    scored = cross_validate(rows, training, folds[:3] if arguments.quick else folds)
    scored, weights = cross_validate_context(scored)
    print_scores(scored)
    if not arguments.quick:
        write_model(fit_trees(training), weights)


if __name__ == "__main__":
    main()
