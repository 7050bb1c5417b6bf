"""Writes the cluster report: scores, a scatter plot, and the features that define each cluster."""

from html import escape
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.decomposition import PCA

from stream_processor.analytics.clustering.explanation import MAX_EXPLAINED_CLUSTERS
from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.analytics.clustering.labels import NOISE_LABEL
from stream_processor.analytics.clustering.result import ClusteringResult
from stream_processor.reports.plot_page import PlotlySpec, Section, write_plot_page

MAX_SCATTER_POINTS = 10_000
MAX_CURVE_POINTS = 2000


def write_cluster_report(clustering: ClusteringResult, path: Path) -> None:
    """Write the report of `clustering` to the HTML file `path`."""
    scores = clustering.scores.with_columns(pl.col(pl.Float64).round(3))
    sections = [
        Section(text=" ".join(clustering.build_notes()), table=scores),
        Section(
            "The clusters",
            f"Up to {MAX_SCATTER_POINTS:,} rows; noise is grey.",
            _build_scatter_plot(clustering),
        ),
    ]
    if isinstance(clustering.model, HaversineDBSCAN):
        text = "The radius at which each point becomes core. The line is the radius used."
        sections.append(
            Section("The k-distance curve", text, _build_k_distance_plot(clustering.model))
        )
    if clustering.explanations:
        text = "How much a random forest leans on each column to tell a cluster from the rest."
        sections.append(
            Section("What sets each apart", text, _build_importance_heatmap(clustering))
        )
        sections += [Section(text=str(explanation)) for explanation in clustering.explanations]
    write_plot_page(path, "Clusters", sections)


def _build_axis(title: str) -> PlotlySpec:
    return {"title": {"text": escape(title, quote=False)}, "zeroline": False}


def _build_scatter_plot(clustering: ClusteringResult) -> PlotlySpec:
    """Plot a random sample of rows, projected by PCA if there are more than two features."""
    values, points = clustering.features.values, clustering.features.points
    if values.width > 2 and np.ptp(points, axis=0).any():
        projected_points = PCA(2, random_state=0).fit_transform(points)
        values = pl.DataFrame(
            projected_points, ["first principal axis", "second principal axis"], orient="row"
        )
    elif isinstance(clustering.model, HaversineDBSCAN):
        values = values[values.columns[::-1]]
    x = values.to_series(0)
    y = values.to_series(1) if values.width > 1 else clustering.labels
    row_indices = np.random.default_rng(0).permutation(len(values))[:MAX_SCATTER_POINTS]
    groups = np.minimum(clustering.labels[row_indices], MAX_EXPLAINED_CLUSTERS)
    group_names = {NOISE_LABEL: "noise", MAX_EXPLAINED_CLUSTERS: "smaller clusters"}
    traces = [
        {
            "x": np.asarray(x)[row_indices[groups == group]].tolist(),
            "y": np.asarray(y)[row_indices[groups == group]].tolist(),
            "mode": "markers",
            "name": group_names.get(group, f"cluster {group}"),
            "marker": {
                "size": 5,
                "color": "#c8ccd0" if group == NOISE_LABEL else _get_cluster_color(group),
            },
        }
        for group in np.unique(groups).tolist()
    ]
    x_title, y_title, *_ = *values.columns, "cluster"
    return {
        "data": traces,
        "layout": {"height": 600, "xaxis": _build_axis(x_title), "yaxis": _build_axis(y_title)},
    }


def _get_cluster_color(cluster: int) -> str:
    """Return a CSS color. Hues advance by the golden angle, so any number of them stay distinct."""
    return f"hsl({(210 + cluster * 137.5) % 360:.0f},70%,{38 + cluster % 3 * 9}%)"


def _build_k_distance_plot(model: HaversineDBSCAN) -> PlotlySpec:
    distances_m = model.k_distances_
    ranks = np.unique(np.linspace(0, len(distances_m) - 1, MAX_CURVE_POINTS).astype(int))
    traces = [
        {
            "x": ranks.tolist(),
            "y": distances_m[ranks].tolist(),
            "mode": "lines",
            "name": "k-distance",
        },
        {"x": [0, len(distances_m)], "y": [model.eps_m_] * 2, "mode": "lines", "name": "eps_m"},
    ]
    layout = {
        "xaxis": _build_axis("points, farthest first"),
        "yaxis": {**_build_axis("metres"), "type": "log"},
    }
    return {"data": traces, "layout": layout}


def _build_importance_heatmap(clustering: ClusteringResult) -> PlotlySpec:
    explanations = clustering.explanations
    heatmap = {
        "type": "heatmap",
        "x": [escape(name, quote=False) for name in clustering.features.values.columns],
        "y": [f"cluster {explanation.cluster}" for explanation in explanations],
        "z": [explanation.importances for explanation in explanations],
        "zmin": 0,
        "zmax": max(max(explanation.importances) for explanation in explanations),
        "colorscale": [[0, "#f7fbff"], [1, "#08306b"]],
    }
    layout = {
        "height": 200 + 24 * len(explanations),
        "xaxis": {"type": "category", "automargin": True},
        "yaxis": {"autorange": "reversed", "automargin": True},
    }
    return {"data": [heatmap], "layout": layout}
