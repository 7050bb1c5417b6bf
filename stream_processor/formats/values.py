"""Parses numbers, booleans and text in their common notations. An invalid cell becomes null."""

import unicodedata
from collections.abc import Callable, Sequence

import polars as pl

from stream_processor.formats.apps import ACTIVITY_NAMES, MODE_NAMES

_MISSING_VALUES = [
    "",
    "-",
    "?",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "nil",
    "\\n",
    "point empty",
]
_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "charging", "full"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "unplugged", "discharging"], False),
}
_GROUPED_DIGITS_TEMPLATE = r"^[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?$"


def parse_text(cells: pl.Series) -> pl.Series:
    """Return `cells` as stripped, NFC-normalized strings, with null for an empty string."""
    if cells.dtype.is_float() and (cells == cells.round()).all():
        cells = cells.cast(pl.Int64, strict=False)
    text = cells.cast(pl.String).str.strip_chars()
    byte_lengths = text.str.len_bytes()
    if byte_lengths.sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    return text.replace("", None) if byte_lengths.min() == 0 else text


def _normalize_keywords(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()


def find_unparsed_cells(cells: pl.Series, values: pl.Series) -> pl.Series:
    """Return the indexes where `values` is null but the cell does not denote a missing value."""
    if values.null_count() == cells.null_count():
        return pl.Series(dtype=pl.UInt32)
    row_indexes = (values.is_null() & cells.is_not_null()).arg_true()
    return row_indexes.filter(
        ~_normalize_keywords(cells.gather(row_indexes)).is_in(_MISSING_VALUES)
    )


def parse_numbers(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """Parse the `columns` of one table as floats. All of them determine the decimal separator."""
    inputs = [column if column.dtype.is_numeric() else column.cast(pl.String) for column in columns]
    values = [column.cast(pl.Float64, strict=False) for column in inputs]
    parsed_flags = [
        parsed.null_count() == original.null_count()
        for parsed, original in zip(values, inputs, strict=True)
    ]
    if all(parsed_flags):
        return values
    separator = _detect_decimal_separator(
        [column for column in inputs if column.dtype == pl.String]
    )
    return [
        value
        if is_parsed and (separator != "," or cells.dtype != pl.String)
        else _parse_localized_numbers(cells, separator)
        for cells, value, is_parsed in zip(inputs, values, parsed_flags, strict=True)
    ]


def _detect_decimal_separator(texts: list[pl.Series]) -> str | None:
    """Return the decimal separator of `texts`, or None if it is mixed or undetermined."""
    if not any(text.str.contains(",", literal=True).any() for text in texts):
        return "."
    separators = set()
    for separator, group_separator in (".,", ",."):
        for text in texts:
            is_decimal = text.str.contains(rf"^\s*\S?[\d{group_separator}]*\d[{separator}]\d+\s*$")
            if text.name not in ("lat", "lon", "noise_db"):  # these values are below 1,000
                is_decimal &= ~text.str.strip_chars().str.contains(
                    _GROUPED_DIGITS_TEMPLATE.format(separator, group_separator)
                )
            if is_decimal.any():
                separators.add(separator)
    return separators.pop() if len(separators) == 1 else None


def _parse_localized_numbers(cells: pl.Series, separator: str | None) -> pl.Series:
    """Parse localized numbers. If `separator` is None, 1,234 is ambiguous and becomes null."""
    text = pl.first().str.strip_chars()
    if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        text = text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-").str.strip_suffix("°")
    group_separators = " '." if separator == "," else " ',"
    is_grouped = text.str.contains(
        _GROUPED_DIGITS_TEMPLATE.format(group_separators, separator or ".")
    )
    ungrouped = text.str.replace_all(f"[{group_separators}]", "") if separator else None
    text = pl.when(is_grouped).then(ungrouped).otherwise(text)
    if separator != ".":
        text = text.str.replace(",", ".", literal=True)
    return cells.to_frame().select(text.cast(pl.Float64, strict=False).alias(cells.name))[:, 0]


def parse_booleans(cells: pl.Series) -> pl.Series:
    """Parse values such as `true`, `yes` and `0`. Any other value becomes null."""
    if cells.dtype == pl.Boolean:
        return cells
    distinct_cells = cells.cast(pl.String).drop_nulls().unique()
    replacements = pl.Series(
        [_BOOLEANS.get(keyword) for keyword in _normalize_keywords(distinct_cells)],
        dtype=pl.Boolean,
    )
    return cells.cast(pl.String).replace_strict(distinct_cells, replacements, default=None)


def parse_activities(cells: pl.Series) -> pl.Series:
    """Translate activity names. An unknown name is kept, so that validation rejects it."""
    return _translate_keywords(
        cells, lambda name: None if name in _MISSING_VALUES else ACTIVITY_NAMES.get(name, name)
    )


def parse_modes(cells: pl.Series) -> pl.Series:
    """Translate travel modes. An unknown name becomes null, as `mode` has other meanings too."""
    return _translate_keywords(cells, MODE_NAMES.get)


def _translate_keywords(cells: pl.Series, translate: Callable[[str], str | None]) -> pl.Series:
    text = cells.cast(pl.String)
    distinct_cells = text.drop_nulls().unique()
    names = (unicodedata.normalize("NFKC", cell).strip().lower() for cell in distinct_cells)
    replacements = pl.Series([translate(name.replace(" ", "_")) for name in names], dtype=pl.String)
    return (
        text if replacements.equals(distinct_cells) else text.replace(distinct_cells, replacements)
    )
