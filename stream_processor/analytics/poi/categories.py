"""A POI's category: the most frequent label, with one vote per device."""

import functools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_sorted_groups
from stream_processor.analytics.poi.visits import VisitArray
from stream_processor.model.arrays import IntArray


def select_category(
    visits: VisitArray,
    slots: IntArray,
    labels: Mapping[int, str],
    min_devices: int,
    is_grouped: bool,
) -> tuple[str | None, float | None]:
    """Select a POI's category from the visits in `slots`, each device's in order of time.

    A device votes for its most frequent label. A device without check-ins votes with the labels of
    the check-ins that its stays are snapped to. A label is eligible only if `min_devices` devices
    submitted it themselves. `labels` maps each check-in's slot to its label. If `is_grouped`, the
    votes end with the last complete group of check-ins.

    Returns:
        The category and its share of the votes, or (None, None) if no label is eligible.
    """
    if len(rows := np.flatnonzero(visits["is_check_in"][slots])) < min_devices:
        return None, None
    group_numbers = number_sorted_groups(rows * 0, visits["device"][slots[rows]], min_devices)
    if not len(rows := rows[group_numbers != INCOMPLETE]):
        return None, None
    if is_grouped:
        slots = slots[: rows[-1] + 1]
        labels = {slot: labels[slot] for slot in slots[rows].tolist()}
    own_labels: dict[int, list[str]] = defaultdict(list)
    inherited_labels: dict[int, list[str]] = defaultdict(list)
    devices, anchor_slots = visits["device"][slots].tolist(), visits["anchor_slot"][slots].tolist()
    for slot, device, anchor_slot in zip(slots.tolist(), devices, anchor_slots, strict=True):
        if slot in labels:
            own_labels[device].append(labels[slot])
        elif anchor_slot in labels:
            inherited_labels[device].append(labels[anchor_slot])

    label_by_device = {
        device: _select_most_frequent_label(texts)
        for device, texts in (inherited_labels | own_labels).items()
    }
    vote_counts = Counter(map(normalize_label, label_by_device.values()))
    spellings: dict[str, list[str]] = defaultdict(list)
    for device in own_labels:
        spellings[normalize_label(label_by_device[device])].append(
            " ".join(label_by_device[device].split())
        )
    eligible = sorted(name for name, texts in spellings.items() if len(texts) >= min_devices)
    if not eligible:
        return None, None
    winner = max(eligible, key=vote_counts.__getitem__)
    spelling = Counter(sorted(spellings[winner])).most_common(1)[0][0]
    return spelling, round(vote_counts[winner] / len(label_by_device), 3)


def _select_most_frequent_label(texts: list[str]) -> str:
    """Return the most frequent label in `texts`. The latest wins a tie."""
    if len(texts) == 1:
        return texts[0]
    label_counts = Counter(map(normalize_label, texts))
    return max(reversed(texts), key=lambda text: label_counts[normalize_label(text)])


@functools.lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Return `label` in NFKC form, case-folded and without whitespace."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())
