"""Compares POI detection with baselines, against known venues and in the POI paper's experiment."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score
from sklearn.neighbors import BallTree, KDTree

from edge_agent.errors import HubbubError
from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.analytics.poi import PoiIndex
from stream_processor.analytics.poi.visits import VisitArray, convert_stays_to_visits
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.earth import EARTH_RADIUS_M, METERS_PER_DEGREE
from stream_processor.model.records import StayArray
from stream_processor.settings import Settings

# The paper's values.
HDBSCAN_MIN_CLUSTER_SIZE, EUCLIDEAN_NEIGHBOR_COUNT = 15, 20
DROPPED_FRACTION, PERTURBED_FRACTION, PERTURBATION_STD = 0.2, 0.3, 0.025


def parse_venue_positions(table: pl.DataFrame, file_name: str) -> FloatArray:
    """Return the `[lat, lon]` rows of `table`.

    Raises:
        HubbubError: The table is empty, or a position is missing or invalid.
    """
    if not all(column in table and table[column].dtype.is_numeric() for column in ("lat", "lon")):
        raise HubbubError(f"{file_name} needs the columns lat and lon, in degrees")
    venues = table.select("lat", "lon").to_numpy().astype(np.float64)
    if not len(venues) or not (np.abs(venues) <= (90, 180)).all():
        raise HubbubError(
            f"{file_name} needs a valid lat and lon in every row, and at least one row"
        )
    return venues


def score_against_venues(
    stays: StayArray, check_ins: pl.DataFrame, venues: FloatArray, settings: Settings
) -> pl.DataFrame:
    """Return each method's precision, recall and F1 at match radii of 15 m and 30 m.

    A second POI at one venue counts as a false positive.
    """
    centers_by_method = {}
    for method, preset in (("Hubbub", "field"), ("DBSCAN-H", "paper")):
        poi_settings = settings.pois.model_copy(update={"preset": preset})
        index = PoiIndex(settings.model_copy(update={"pois": poi_settings}))
        index.put_stays(stays)
        index.put_check_ins(check_ins)
        centers_by_method[method] = index.build_table().select("lat", "lon").to_numpy()
    centers_by_method["HDBSCAN"] = _find_hdbscan_pois(
        convert_stays_to_visits(stays, settings.timezone), settings
    )

    rows = []
    for method, centers in centers_by_method.items():
        distances_m, nearest = _find_nearest(venues, centers)
        for within_m in (15, 30):
            match_count = len(set(nearest[distances_m <= within_m]))
            scores = {
                "precision": match_count / max(len(centers), 1),
                "recall": match_count / len(venues),
            }
            f1 = 2 * match_count / (len(centers) + len(venues))
            rows.append(
                {"method": method, "within_m": within_m, "pois": len(centers), **scores, "f1": f1}
            )
    return pl.DataFrame(rows).sort("within_m", maintain_order=True)


def _find_hdbscan_pois(visits: VisitArray, settings: Settings) -> FloatArray:
    """Return the centers of the HDBSCAN clusters of waking visits that have enough devices."""
    waking_visits = visits[~visits["is_residential"]]
    if len(waking_visits) < HDBSCAN_MIN_CLUSTER_SIZE:
        return np.empty((0, 2))
    table = pl.DataFrame({name: waking_visits[name] for name in ("device", "lat", "lon")})
    labels = _run_hdbscan(_project_to_meters(table.select("lat", "lon").to_numpy()))
    clusters = table.with_columns(label=labels).filter(pl.col("label") >= 0).group_by("label")
    pois = clusters.agg(pl.col("lat", "lon").mean(), pl.col("device").n_unique())
    public_pois = pois.filter(pl.col("device") >= settings.privacy.min_devices)
    return public_pois.select("lat", "lon").to_numpy()


def run_paper_experiment(check_ins: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return each method's Calinski-Harabasz and Davies-Bouldin index on the paper's data sets.

    Both are computed in meters over the clustered points. Labeling points as noise improves them,
    so the fraction that is clustered is reported too.

    Raises:
        HubbubError: There are too few check-ins.
    """
    if len(check_ins) < 2 * EUCLIDEAN_NEIGHBOR_COUNT:
        raise HubbubError(f"the comparison needs at least {2 * EUCLIDEAN_NEIGHBOR_COUNT} check-ins")
    rows = []
    for name, data_set in _generate_data_sets(check_ins.sort("device", "time")):
        points_m = _project_to_meters(data_set.select("lat", "lon").to_numpy())
        for method, labels in _run_methods(data_set, points_m, settings).items():
            is_clustered = labels >= 0
            cluster_count = len(set(labels[is_clustered]))
            scored = (points_m[is_clustered], labels[is_clustered])
            is_defined = 1 < cluster_count < is_clustered.sum()
            rows.append(
                {
                    "data": name,
                    "method": method,
                    "clusters": cluster_count,
                    "clustered": is_clustered.mean(),
                    "ch": round(calinski_harabasz_score(*scored)) if is_defined else None,
                    "dbi": davies_bouldin_score(*scored) if is_defined else None,
                }
            )
    return pl.DataFrame(rows)


def _generate_data_sets(check_ins: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the name and the check-ins of each of the paper's four data sets.

    Its perturbation, CPOM, is interpreted as an offset and then a factor near 1, both applied to
    standardized positions.
    """
    rng = np.random.default_rng(0)
    points = check_ins.select("lat", "lon").to_numpy()
    mean = points.mean(axis=0)
    offsets = rng.normal(0, PERTURBATION_STD * points.std(axis=0), points.shape)
    perturbed_points = mean + (points - mean + offsets) * rng.normal(
        1, PERTURBATION_STD, points.shape
    )
    is_perturbed = rng.random((len(points), 1)) < PERTURBED_FRACTION
    lat, lon = np.where(is_perturbed, perturbed_points, points).clip((-90, -180), (90, 180)).T
    perturbed = check_ins.with_columns(lat=lat, lon=lon)
    is_retained = rng.random(len(check_ins)) >= DROPPED_FRACTION
    yield "whole", check_ins
    yield "thinned", check_ins.filter(is_retained)
    yield "perturbed", perturbed
    yield "both", perturbed.filter(is_retained)


def _run_methods(
    check_ins: pl.DataFrame, points_m: FloatArray, settings: Settings
) -> dict[str, IntArray]:
    points = check_ins.select("lat", "lon").to_numpy()
    haversine_labels = HaversineDBSCAN().fit_predict(points)
    return {
        "Hubbub": _run_hubbub(check_ins, points, settings),
        "DBSCAN-H": haversine_labels,
        "DBSCAN-E": _run_euclidean_dbscan(points),
        "k-means": KMeans(max(haversine_labels.max() + 1, 1), random_state=0).fit_predict(points_m),
        "HDBSCAN": _run_hdbscan(points_m),
    }


def _run_hubbub(check_ins: pl.DataFrame, points: FloatArray, settings: Settings) -> IntArray:
    """Return the index of each check-in's nearest public POI, or -1 if outside its radius."""
    index = PoiIndex(settings)
    index.put_check_ins(check_ins)
    pois = index.build_table()
    if pois.is_empty():
        return np.full(len(points), -1)
    distances_m, nearest = _find_nearest(pois.select("lat", "lon").to_numpy(), points)
    return np.where(distances_m <= pois["radius_m"].to_numpy()[nearest], nearest, -1)


def _run_euclidean_dbscan(degrees: FloatArray) -> IntArray:
    """Run DBSCAN with Eq. 5 and 6: the mean distance to 20 neighbors and the mean count in it."""
    tree = KDTree(degrees)
    eps = max(tree.query(degrees, EUCLIDEAN_NEIGHBOR_COUNT + 1)[0][:, 1:].mean(), 1e-9)
    min_samples = round(tree.query_radius(degrees, eps, count_only=True).mean())
    return np.asarray(DBSCAN(eps, min_samples=min_samples).fit_predict(degrees))


def _run_hdbscan(points_m: FloatArray) -> IntArray:
    return np.asarray(HDBSCAN(HDBSCAN_MIN_CLUSTER_SIZE, copy=True).fit_predict(points_m))


def _find_nearest(targets: FloatArray, points: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distance in meters from each point to its nearest target, and that index."""
    if not len(points):
        return np.empty(0), np.empty(0, np.int64)
    angles, nearest = BallTree(np.radians(targets), metric="haversine").query(np.radians(points))
    return angles[:, 0] * EARTH_RADIUS_M, nearest[:, 0]


def _project_to_meters(degrees: FloatArray) -> FloatArray:
    """Project to meters north and east of the first point. This is accurate within one city."""
    scale = METERS_PER_DEGREE * np.array([1, np.cos(np.radians(degrees[:, 0].mean()))])
    return np.asarray(((degrees - degrees[0] + 180) % 360 - 180) * scale)
