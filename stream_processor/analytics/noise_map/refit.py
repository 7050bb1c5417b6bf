"""Computes the whole map from its inputs. The work is split into steps of bounded duration."""

from collections.abc import Collection, Generator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_processor.analytics.noise_map.admission import Admitted, admit_observations
from stream_processor.analytics.noise_map.cells import (
    DEFAULT_GUESS_VARIANCE,
    DEFAULT_SITE_VARIANCE,
    CitySummary,
    build_cell_table,
)
from stream_processor.analytics.noise_map.chunks import CellChunk, Estimator
from stream_processor.analytics.noise_map.fitting import fit_model
from stream_processor.analytics.noise_map.inputs import PENDING_RANGE, MapInputs
from stream_processor.analytics.noise_map.parameters import MapModel, Offsets
from stream_processor.analytics.noise_map.reference import (
    NO_COMPARISONS,
    apply_references,
    build_known_offsets,
    combine_offsets,
    compare_with_references,
    estimate_offsets,
)
from stream_processor.analytics.noise_map.roads import StreetNetwork
from stream_processor.analytics.noise_map.runs import merge_statistics
from stream_processor.analytics.noise_map.streets import StreetLevels
from stream_processor.analytics.noise_map.totals import CELL_TOTAL_DTYPE, CellTotalArray
from stream_processor.model.arrays import BoolArray, FloatArray
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.map_records import (
    INTERVAL_DTYPE,
    OBSERVATION_DTYPE,
    PASSING,
    CityStatisticArray,
    IntervalArray,
    MapStatistics,
    ObservationArray,
)
from stream_processor.model.records import concatenate_records, select_records
from stream_processor.settings import Settings

type Steps[Result] = Generator[None, None, Result]

DEFAULT_CELL_COUNT = 3  # The default variances count as this many cells.


class WholeMap(NamedTuple):
    """Every result of one fit.

    Attributes:
        intervals: Those of the open observations, sorted by cell.
        streets: The `streets` table with the segments' paths, if there is a street network.
        offsets: The decibels that bring each device's readings to the reference level. Private.
    """

    estimator: Estimator
    city: CitySummary
    cells: pl.DataFrame
    intervals: IntervalArray
    streets: pl.DataFrame | None
    offsets: Offsets


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run all `steps` at once, and return their result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result


def fit_estimator(
    inputs: MapInputs,
    overrides_db: Mapping[int, float],
    network: StreetNetwork | None,
    settings: Settings,
) -> Steps[tuple[Estimator, Offsets]]:
    """Fit the model. Also return each device's offset, for which no group needs to be complete."""
    known = build_known_offsets(overrides_db, settings)
    references = concatenate_records(
        (
            select_records(observations, np.isin(observations["device"], known.devices))
            for observations, _ in inputs.blocks.values()
        ),
        OBSERVATION_DTYPE,
    )
    parts, public_pairs, all_pairs = [], [NO_COMPARISONS], [NO_COMPARISONS]
    for cells in inputs.split_cells():
        yield
        observations = inputs.select_observations(cells)
        admitted = admit_observations(observations, settings)
        parts.append(admitted.select_rows(admitted.observations["kind"] == PASSING))
        if len(references):
            public_pairs.append(compare_with_references(admitted.observations, references, known))
            all_pairs.append(compare_with_references(observations, references, known))
    # Two chunks have different cells, so equal group numbers never meet in a bin.
    passing = Admitted(
        concatenate_records((part.observations for part in parts), OBSERVATION_DTYPE),
        np.concatenate([part.groups for part in parts]),
        np.concatenate([part.local_times_ms for part in parts]),
    )
    del parts
    fitted = yield from fit_model(passing, inputs.finalized, network, settings.privacy.min_devices)
    compared = estimate_offsets(pl.concat(public_pairs))
    model = apply_references(fitted, compared, known, inputs.finalized.city)
    absolute = Offsets(
        fitted.offsets.devices,
        fitted.offsets.offsets_db + model.reference_db,
        fitted.offsets.variances + model.reference_variance,
    )
    offsets = combine_offsets(absolute, estimate_offsets(pl.concat(all_pairs)))
    return Estimator(settings, model, known, network), offsets


def compute_whole_map(
    inputs: MapInputs,
    overrides_db: Mapping[int, float],
    network: StreetNetwork | None,
    settings: Settings,
    *,
    cells_only: bool = False,
) -> Steps[WholeMap]:
    """Fit the model and apply it to every cell. With `cells_only`, omit intervals and streets."""
    estimator, offsets = yield from fit_estimator(inputs, overrides_db, network, settings)
    streets = StreetLevels(network, estimator.model) if network and not cells_only else None
    total_parts, interval_parts, differences_db = [], [], []
    for cells in inputs.split_cells():
        yield
        chunk = CellChunk(inputs, cells, estimator)
        total_parts.append(chunk.compute_totals())
        differences_db.append(chunk.compute_site_differences_db())
        if not cells_only:
            interval_parts.append(chunk.intervals)
        if streets:
            chunk.correct_streets(streets)
    totals = concatenate_records(total_parts, CELL_TOTAL_DTYPE)
    city = summarize_city(
        estimator.model, totals, np.concatenate(differences_db), inputs.finalized.city
    )
    return WholeMap(
        estimator,
        city,
        build_cell_table(totals, city, settings),
        concatenate_records(interval_parts, INTERVAL_DTYPE),
        streets.build_table(city, settings) if streets else None,
        offsets,
    )


def summarize_city(
    model: MapModel,
    totals: CellTotalArray,
    site_differences_db: FloatArray,
    finalized: CityStatisticArray,
) -> CitySummary:
    estimated = select_records(totals, ~totals["is_direct"])
    base_db = estimated["weighted_base_db"] / estimated["weight"]
    deviations_db = base_db - base_db.sum() / max(1, len(base_db))

    def estimate_variance(squared_db: float, count: float, default: float) -> float:
        return float((squared_db + DEFAULT_CELL_COUNT * default) / (count + DEFAULT_CELL_COUNT))

    site_count = len(site_differences_db) + finalized["site_count"].sum()
    site_squared_db = (site_differences_db**2).sum() + finalized["site_squared_db"].sum()
    return CitySummary(
        profile_db=model.profile_db.tolist(),
        is_hour_measured=(model.profile_weights > 0).tolist(),
        reference_db=model.reference_db,
        reference_variance=model.reference_variance,
        device_count=model.device_count,
        start_ms=int(estimated["start"].min()) if len(estimated) else 0,
        end_ms=int(estimated["end"].max(initial=0)),
        extent_ms=(int(totals["start"].min()), int(totals["end"].max())) if len(totals) else (0, 0),
        site_variance=estimate_variance(site_squared_db, site_count, DEFAULT_SITE_VARIANCE),
        guess_variance=estimate_variance(
            (deviations_db**2).sum(), len(base_db), DEFAULT_GUESS_VARIANCE
        ),
    )


def finalize_hours(
    inputs: MapInputs,
    hours: Collection[int],
    estimator: Estimator,
    received_day: int,
) -> Steps[MapStatistics]:
    """Return the statistics that replace the observations of the UTC `hours`, and the pending ones.

    The result's `pending` replaces that of `inputs`. It has nothing from more than
    `retention.results_days` before the newest of `hours`.
    """
    pending = inputs.blocks.get(PENDING_RANGE, (np.empty(0, OBSERVATION_DTYPE),))[0]

    def find_expired(observations: ObservationArray) -> BoolArray:
        keys, pending_keys = (
            records["device"] + records["time"].astype(np.uint64)
            for records in (observations, pending)
        )
        return np.isin(observations["time"] // HOUR_MS, list(hours)) | np.isin(keys, pending_keys)

    parts = []
    for cells in inputs.split_cells():
        yield
        chunk = CellChunk(inputs, cells, estimator)
        parts.append(chunk.finalize_groups(find_expired, received_day * DAY_MS))
    city, model = merge_statistics([part.city for part in parts], "time"), estimator.model
    # The comparisons with references are of all open days, so each day keeps its share of them.
    city["reference_weight"] = model.reference_weight / estimator.settings.retention.samples_days
    city["reference_weighted_db"] = city["reference_weight"] * model.reference_db
    pending = concatenate_records((part.pending for part in parts), OBSERVATION_DTYPE)
    oldest_ms = max(hours) * HOUR_MS - estimator.settings.retention.results_days * DAY_MS
    return MapStatistics(
        merge_statistics([part.spots for part in parts], "cell", "spot"),
        city,
        merge_statistics([part.devices for part in parts], "device"),
        concatenate_records((part.intervals for part in parts), INTERVAL_DTYPE),
        select_records(pending, pending["time"] >= oldest_ms),
    )
