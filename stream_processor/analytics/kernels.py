"""Decorators that compile kernels with numba and cache the machine code on disk."""

import inspect
import logging
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

ROOT = Path(__file__).parents[2]
# The packages whose constants, dtypes and functions a kernel may use.
IMPORT_PATTERN = re.compile(
    r"^from ((?:stream_processor\.(?:analytics|model)|edge_agent)[\w.]*) import (\([^)]*\)|.*)",
    re.MULTILINE,
)


@cache
def _list_imported_paths(path: Path) -> set[Path]:
    paths = set()
    for module, names in IMPORT_PATTERN.findall(path.read_text(encoding="utf-8")):
        base = ROOT.joinpath(*module.split("."))
        for name in re.findall(r"(?<!as )\b(?!as )\w+", names):
            candidates = base.with_suffix(".py"), base / f"{name}.py", base / "__init__.py"
            paths.add(next(candidate for candidate in candidates if candidate.is_file()))
    return paths


def find_source_paths(path: Path) -> set[Path]:
    """Return `path` and every file that its kernels can depend on through imports."""
    paths, pending = set(), {path}
    while pending:
        paths |= pending
        pending = set().union(*map(_list_imported_paths, pending)) - paths
    return paths


@cache
def _compute_source_checksum(path: Path) -> int:
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(find_source_paths(path)))))


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache `function`. It releases the GIL; division by zero gives NaN or infinity."""
    # numba invalidates a cached kernel only when the kernel's own file changes, so an upgrade could
    # run stale callees and constants. It names its cache files after the function.
    function.__qualname__ += f"_{_compute_source_checksum(Path(inspect.getfile(function))):08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining into each kernel that calls it."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs the first compilation, which explains the delay of a first run."""

    has_logged = False

    def on_start(self, _: object) -> None:
        if not self.has_logged:
            self.has_logged = True
            logging.getLogger(__name__).info("Compiling for this machine; later runs skip this.")

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
