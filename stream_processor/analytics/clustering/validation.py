"""Validation of the estimators' numeric parameters."""

import math

from sklearn.utils import check_scalar


def validate_number(
    value: float,
    name: str,
    number_type: type,
    minimum: float | None = None,
    maximum: float | None = None,
) -> None:
    """Check that the parameter `name` is a finite number within the inclusive bounds.

    Raises:
        TypeError: `value` is not an instance of `number_type`.
        ValueError: `value` is out of bounds, NaN or infinite.
    """
    check_scalar(value, name, number_type, min_val=minimum, max_val=maximum)
    if not math.isfinite(value):
        raise ValueError(f"{name} == {value}, must be finite.")
