"""Names the common formats that Hubbub does not read, so that a message can say what a file is."""

import re

_UNPACK_ADVICE = "unpack it first"
_TABLE_ADVICE = "export its table as CSV"
_POINTS_ADVICE = "export its points as CSV, GPX or GeoJSON"
_FORMATS = (
    (rb".{257}ustar", "a tar archive", _UNPACK_ADVICE),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK_ADVICE),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK_ADVICE),
    (rb"SQLite format 3\0.{52}GPKG", "a GeoPackage", _POINTS_ADVICE),
    (rb"SQLite format 3\0", "an SQLite database", _TABLE_ADVICE),
    (rb"\0\0\x27\x0a\0{20}", "a shapefile", _POINTS_ADVICE),
    (rb"fgb\x03", "a FlatGeobuf file", _POINTS_ADVICE),
    (rb"A\w{3}[^\n]*\nHFDTE", "an IGC flight log", _POINTS_ADVICE),
    (rb"OziExplorer ", "an OziExplorer file", _POINTS_ADVICE),
    (rb"ARROW1|FEA1", "an Arrow or Feather file", _TABLE_ADVICE),
    (rb"\x89HDF", "an HDF5 file", _TABLE_ADVICE),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _TABLE_ADVICE),
    (rb"MATLAB \d", "a MATLAB file", _TABLE_ADVICE),
    (rb"\x80[\x04\x05]\x95", "a Python pickle", _TABLE_ADVICE),
    (rb"%PDF-", "a PDF document", _TABLE_ADVICE),
    (rb"(?i:\s*<(?:!doctype html|html))", "an HTML page", _TABLE_ADVICE),
    (rb".{6}OSMHeader", "an OpenStreetMap extract", "give it with --set osm_path=FILE"),
    (
        rb"RIFF.{4}WAVE|fLaC|OggS|ID3[\x02-\x04]|.{4}ftyp",
        "a media file",
        "export its levels as CSV",
    ),
    (rb"\xff\xd8\xff|\x89PNG|GIF8[79]a", "an image", "give a recording instead"),
)


def describe_unsupported_format(head: bytes) -> str | None:
    """Return a message that names the format of a file that starts with `head`, or None."""
    for signature, name, advice in _FORMATS:
        if re.match(signature, head, re.DOTALL):
            return f"it is {name}, which Hubbub does not read; {advice}"
    return None
