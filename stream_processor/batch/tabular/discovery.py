"""Finds the table files at a path."""

from pathlib import Path

from edge_agent.errors import HubbubError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".parquet")


def find_tables(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the plain or gzipped tables in it, sorted by name.

    Raises:
        HubbubError: The directory contains no table.
    """
    if not path.is_dir():
        return [path]
    tables = [
        file
        for file in sorted(path.glob("[!.]*"))
        if file.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)
    ]
    if not tables:
        raise HubbubError(f"{path}: the directory contains no table ({', '.join(TABLE_SUFFIXES)})")
    return tables
