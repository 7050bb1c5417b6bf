"""Tests that the kernel cache checksum covers every file that a kernel depends on."""

import ast
import functools
from pathlib import Path

from stream_processor.analytics import kernels

ROOT = Path(kernels.__file__).parents[2]
KERNEL_DECORATORS = {"compile_kernel", "compile_inline"}


def find_module_path(module):
    """Return the source file of `module`, or None if it is not part of the project."""
    path = ROOT.joinpath(*module.split("."))
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


@functools.cache
def parse_bindings(path):
    """Map each module-level name in `path` to the statement that binds it."""
    bindings = {}
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.ImportFrom(names=aliases):
                bindings |= {alias.asname or alias.name: statement for alias in aliases}
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bindings[name] = statement
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                names = (node.id for node in ast.walk(target) if isinstance(node, ast.Name))
                bindings |= dict.fromkeys(names, statement)
    return bindings


def list_references(path, name):
    """Return the (path, name) pairs that the definition of `name` in `path` refers to."""
    bindings = parse_bindings(path)
    statement = bindings.get(name)
    if isinstance(statement, ast.ImportFrom):
        source = find_module_path(statement.module)
        imported = next(a.name for a in statement.names if name == (a.asname or a.name))
        return [(source, imported)] if source else []
    roots = getattr(statement, "body", [statement]) if statement else []
    references = []
    for node in (node for root in roots for node in ast.walk(root)):
        match node:
            case ast.Name(id=identifier) if identifier in bindings:
                references.append((path, identifier))
            case ast.Attribute(value=ast.Name(id=module), attr=attribute):
                parent = getattr(bindings.get(module), "module", None)
                if parent and (source := find_module_path(f"{parent}.{module}")):
                    references.append((source, attribute))
    return references


def is_kernel(statement):
    decorators = getattr(statement, "decorator_list", [])
    return any(ast.unparse(decorator) in KERNEL_DECORATORS for decorator in decorators)


def find_dependencies(path):
    """Return the (path, name) pairs on which the kernels and dtypes of `path` depend."""
    bindings, dependencies = parse_bindings(path), set()
    pending = [(path, name) for name in bindings if is_kernel(bindings[name]) or "_DTYPE" in name]
    while pending:
        if (dependency := pending.pop()) not in dependencies:
            dependencies.add(dependency)
            pending += list_references(*dependency)
    return dependencies


def test_checksum_covers_every_kernel_dtype_and_constant():
    analytics = ROOT / "stream_processor/analytics"
    for path in (ROOT / "stream_processor").rglob("*.py"):
        if any(map(is_kernel, parse_bindings(path).values())):
            definition_paths = {
                source
                for source, name in find_dependencies(path)
                if name in parse_bindings(source)
                and not isinstance(parse_bindings(source)[name], ast.ImportFrom)
            }
            assert definition_paths - kernels.find_source_paths(path) == set(), path
    activities = ROOT / "edge_agent/schema.py", "ACTIVITIES"
    assert activities in find_dependencies(analytics / "device/update.py")
    device_paths = kernels.find_source_paths(analytics / "device/update.py")
    assert not any(path.is_relative_to(analytics / "poi") for path in device_paths)
