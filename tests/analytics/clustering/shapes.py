"""Generators of labeled shapes. Label 0 is noise.

A family is a function of `(rng, size)` that returns the points of each cluster. The defaults of
`HierarchicalDBSCAN` were tuned on `TUNING_FAMILIES`, never on `HELD_OUT_FAMILIES`. `python -m
tests.analytics.clustering.shapes DIR` writes the held-out shapes for `hubbub evaluate clustering`.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial import KDTree

FULL_ANGLE = 2 * np.pi


def sample_blob(rng, count, center, std):
    return rng.normal(center, std, (count, len(center)))


def sample_arc(rng, count, center, radius, noise_std, start=0.0, end=FULL_ANGLE, is_regular=False):
    angle = np.linspace(start, end, count) if is_regular else rng.uniform(start, end, count)
    return sample_blob(rng, count, center, noise_std) + radius * np.c_[np.cos(angle), np.sin(angle)]


def sample_region(rng, count, contains, is_regular=False):
    """Sample points where `contains(x, y)` is true. With `is_regular`, close pairs are removed."""
    points = rng.uniform(-10, 10, (200_000, 2))
    points = points[contains(*points.T)][: count * (2 if is_regular else 1)]
    while len(points) > count:
        gaps, nearest = KDTree(points).query(points, [2])
        gaps[nearest[:, 0] < np.arange(len(points))] = np.inf
        points = np.delete(points, gaps[:, 0].argsort()[: 1 + (len(points) - count) // 4], axis=0)
    return points


def make_disc_region(x0, y0, radius, inner_radius=0.0):
    return lambda x, y: (
        (inner_radius <= np.hypot(x - x0, y - y0)) & (np.hypot(x - x0, y - y0) < radius)
    )


def make_box_region(left, right, bottom, top):
    return lambda x, y: (left < x) & (x < right) & (bottom < y) & (y < top)


def sample_centers(rng, count, min_distance, dimensions=2):
    """Return `count` random centers that are more than `min_distance` apart."""
    side = 1.35 * min_distance * count ** (1 / dimensions)
    centers = rng.uniform(0, side, (1, dimensions))
    while len(centers) < count:
        center = rng.uniform(0, side, dimensions)
        if np.linalg.norm(centers - center, axis=1).min() > min_distance:
            centers = np.vstack([centers, center])
    return centers


def make_moons(rng, size):
    noise_std = rng.uniform(0.04, 0.1)
    return [
        sample_arc(rng, size * 2, (0, 0), 1, noise_std, 0, np.pi),
        sample_arc(rng, size * rng.integers(1, 5), (1, 0.5), 1, noise_std, np.pi, FULL_ANGLE),
    ]


def make_rings(rng, size):
    noise_std, is_regular = rng.uniform(0.03, 0.1), rng.random() < 0.5
    return [
        sample_arc(rng, size * 3, (0, 0), r, noise_std, is_regular=is_regular)
        for r in range(1, rng.integers(3, 5))
    ]


def make_spirals(rng, size):
    arms, progress = rng.integers(2, 4), np.linspace(0, 1, size) ** rng.uniform(0.5, 1.6)
    angles = [FULL_ANGLE * (1.2 * progress + arm / arms) for arm in range(arms)]
    noise_std = rng.uniform(0.01, 0.06) * (size / 100) ** 0.5
    radius = (1.2 + 1.2 * arms * progress)[:, None]
    return [
        radius * np.c_[np.cos(a), np.sin(a)] + sample_blob(rng, size, (0, 0), noise_std)
        for a in angles
    ]


def make_unequal_blobs(rng, size):
    return [
        sample_blob(rng, int(size * rng.uniform(0.4, 5)), center, rng.uniform(0.3, 1.4))
        for center in sample_centers(rng, rng.integers(3, 9), 7)
    ]


def make_touching_blobs(rng, size):
    centers = sample_centers(rng, rng.integers(8, 30), rng.uniform(3.8, 5))
    return [
        sample_blob(rng, min(size, 300), center, rng.uniform(0.8, 1.1, 2)) for center in centers
    ]


def make_few_blobs(rng, size):
    centers = sample_centers(rng, rng.integers(2, 5), rng.uniform(3.6, 5))
    return [sample_blob(rng, size, center, 1) for center in centers]


def make_small_blobs(rng, size):
    centers = sample_centers(rng, rng.integers(3, 8), 7, rng.integers(2, 6))
    return [sample_blob(rng, rng.integers(6, 30), center, 1) for center in centers]


def make_high_dimensional_blobs(rng, size):
    centers = sample_centers(rng, rng.integers(3, 7), rng.uniform(4.5, 7), rng.integers(3, 12))
    return [sample_blob(rng, size, center, 1) for center in centers]


def make_blobs_with_noise_features(rng, size):
    """Return clusters in standardized columns, of which the last one or two are only noise."""
    centers = sample_centers(rng, rng.integers(2, 6), rng.uniform(5, 15), rng.integers(2, 5))
    centers = np.pad(centers, [(0, 0), (0, rng.integers(1, 3))])
    groups = [sample_blob(rng, int(size * rng.uniform(0.4, 1.5)), center, 1) for center in centers]
    return [group / np.vstack(groups).std(axis=0) for group in groups]


def make_touching_discs(rng, size):
    gap = rng.uniform(0, 0.3)
    discs = [(-4, 0, 4), (3 + gap, 0, 3), (3 + gap, 5 + gap, 2), (-4, -7, 2)]
    return [
        sample_region(rng, size * r * r // 6, make_disc_region(x, y, r), is_regular=True)
        for x, y, r in discs
    ]


def make_cup_and_ball(rng, size):
    def is_in_cup(x, y):
        return (
            make_disc_region(0, -1, 6)(x, y)
            & ~make_disc_region(0, 4, rng.uniform(4.6, 5))(x, y)
            & (y < 0.7 * abs(x))
        )

    return [
        sample_region(rng, size * 3 // 2, is_in_cup, is_regular=True),
        sample_region(rng, size, make_disc_region(0, 2.8, 3.3), True),
    ]


def make_nested_shapes(rng, size):
    is_regular = rng.random() < 0.7
    return [
        sample_region(rng, size, make_disc_region(5, 0, 1.6), is_regular),
        sample_region(rng, size // 2, make_disc_region(5, 0, 4.5, 2), is_regular),
        sample_region(rng, size * 2, make_disc_region(-5, -4, 4, 2), is_regular),
        sample_region(rng, size // 4, make_disc_region(-5, -4, 0.9), is_regular),
        sample_blob(rng, size // 2, (-7, 5), 0.8),
        sample_blob(rng, size // 2, (-3.2, 5), 0.8),
    ]


def make_bands(rng, size):
    def make_wave_region(height):
        return lambda x, y: (abs(y - height - 1.2 * np.sin(x)) < 0.8) & (x < 2)

    parts = [
        make_wave_region(7),
        make_wave_region(4),
        make_disc_region(-5, -4, 5, 3.5),
        make_disc_region(-5, -4, 2),
        make_box_region(3, 9, -9, -2),
    ]
    parts += [
        make_box_region(3, 4.2, -1, 9),
        make_box_region(5, 9, -1, 1),
        make_disc_region(7, 6, 2),
    ]
    weights = [2, 2, 4, 1.3, rng.uniform(1.5, 4), 1.2, 0.8, 1.3]
    return [sample_region(rng, int(size * w), part) for w, part in zip(weights, parts, strict=True)]


def make_lines(rng, size):
    noise_std = rng.uniform(0.02, 0.12)
    return [
        np.c_[rng.uniform(0, 8, size * 2), rng.normal(row, noise_std, size * 2)]
        for row in range(rng.integers(2, 6))
    ]


def make_elongated_blobs(rng, size):
    return [sample_blob(rng, size * 2, (0, 6 * row), (rng.uniform(3, 8), 1)) for row in range(3)]


def make_shell(rng, size):
    outer = sample_blob(rng, size * 3, (0, 0, 0), 1)
    outer *= rng.normal(10, 0.5, (size * 3, 1)) / np.linalg.norm(outer, axis=1, keepdims=True)
    return [outer, sample_blob(rng, size * 3, (0, 0, 0), 1)]


def make_rectangles(rng, size):
    return [
        sample_region(rng, size * 3, make_box_region(-9, -1, -9, 9)),
        sample_region(rng, size * 2, make_box_region(1.5, 9, -4, 4)),
    ]


def make_face(rng, size):
    eyes = [sample_blob(rng, size, (x, 1.5), 0.3) for x in (-1.7, 1.7)]
    return [
        *eyes,
        sample_arc(rng, size, (0, 0), 2.7, 0.12, 3.7, 5.7),
        sample_arc(rng, size * 4, (0, 0), 5, 0.15),
    ]


def make_chain(rng, size):
    flat, upright = (
        np.c_[sample_arc(rng, size * 3, (x, 0), 1, 0), np.zeros(size * 3)] for x in (0, 1)
    )
    return [
        ring + sample_blob(rng, size * 3, (0, 0, 0), 0.07) for ring in (flat, upright[:, [0, 2, 1]])
    ]


def make_pinwheel(rng, size):
    radii = rng.normal(1, 0.25, (5, size))
    angles = FULL_ANGLE * np.arange(5)[:, None] / 5 + 0.3 * np.exp(radii)
    blades = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2)
    return list(blades + rng.normal(0, 0.05, blades.shape))


def make_corners(rng, size):
    def is_in_corner(x, y):
        return make_box_region(1, 9, 1, 3)(x, y) | make_box_region(1, 3, 1, 9)(x, y)

    return [sample_region(rng, size * 2, is_in_corner) * (x, y) for x in (-1, 1) for y in (-1, 1)]


def make_lattice(rng, size):
    return [sample_blob(rng, size // 2, (4.5 * x, 4.5 * y), 1) for x in range(4) for y in range(4)]


def make_sheared_blobs(rng, size):
    centers = [(0, 0), (6, 1), (2, 7), (9, 8)]
    return [sample_blob(rng, size, center, 1) @ [[0.6, -0.6], [-0.4, 0.8]] for center in centers]


def make_diamonds(rng, size):
    groups = [
        sample_region(rng, size * 2, lambda x, y: abs(x) + abs(y) < 4, is_regular=True)
        for _ in range(3)
    ]
    return [points + np.array([8 * index, 0]) for index, points in enumerate(groups)]


def make_double_coil(rng, size):
    angle = np.sqrt(rng.uniform(0.05, 1, (2, size * 4))) * 1.5 * FULL_ANGLE
    arms = np.stack([angle * np.cos(angle), angle * np.sin(angle)], axis=2)
    return [
        arms[0] + rng.normal(0, 0.3, arms[0].shape),
        rng.normal(0, 0.3, arms[1].shape) - arms[1],
    ]


def make_large_and_small_blobs(rng, size):
    small_clusters = [
        sample_blob(rng, size // 2, center, 0.4) for center in [(9, 0), (9, 3), (-7, 7)]
    ]
    return [sample_blob(rng, size * 8, (0, 0), 2), *small_clusters]


def make_concentric_arcs(rng, size):
    return [
        sample_arc(rng, size * n, (0, 0), r, 0.2, 0, np.pi) for n, r in [(3, 2), (2, 4), (2, 6)]
    ]


TUNING_FAMILIES = [
    *(
        make_moons,
        make_rings,
        make_spirals,
        make_unequal_blobs,
        make_touching_blobs,
        make_few_blobs,
        make_small_blobs,
        make_high_dimensional_blobs,
    ),
    *(
        make_touching_discs,
        make_cup_and_ball,
        make_nested_shapes,
        make_bands,
        make_lines,
        make_elongated_blobs,
        make_shell,
        make_rectangles,
        make_blobs_with_noise_features,
    ),
]
HELD_OUT_FAMILIES = [
    *(make_face, make_chain, make_pinwheel, make_corners, make_lattice),
    *(
        make_sheared_blobs,
        make_diamonds,
        make_double_coil,
        make_large_and_small_blobs,
        make_concentric_arcs,
    ),
]


def generate_shapes(family, size, noise_fraction=0.0, seed=0):
    """Return points and labels. Noise is uniform over the bounding box, except on the shapes."""
    rng = np.random.default_rng(seed)
    groups = family(rng, size)
    points = np.vstack(groups)
    low, high, tree = points.min(axis=0), points.max(axis=0), KDTree(points)
    margin = 0.05 * (high - low)
    noise = rng.uniform(low - margin, high + margin, (int(noise_fraction * len(points)), len(low)))
    noise = noise[tree.query(noise)[0] > np.median(tree.query(points, [4])[0])]
    labels = np.repeat(np.arange(len(groups) + 1), [len(part) for part in (noise, *groups)])
    return np.vstack([noise, points]), labels


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True, exist_ok=True)
    for family in HELD_OUT_FAMILIES:
        name = family.__name__.removeprefix("make_")
        for size, fraction in [(100, 0.0), (400, 0.0), (400, 0.15)]:
            points, labels = generate_shapes(family, size, fraction)
            table = pl.DataFrame(points).with_columns(label=labels)
            table.write_csv(output_directory / f"{name}_{size}{'_noisy' if fraction else ''}.csv")
