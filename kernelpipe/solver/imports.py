"""The Python files that a file imports, at its top or inside a function. Nothing is run to find them."""

import ast
import functools
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kernelpipe.files import KERNELS, PACKAGE

_TRUSTED = {*sys.stdlib_module_names, "numpy", "pyopencl", PACKAGE.name}


def is_users(path: Path) -> bool:
    """Does a file lie outside Python, its installed packages and kernelpipe?"""
    return not any(path.is_relative_to(folder) for folder in _installed())


def imported_by(file: Path, package: Sequence[Path] = ()) -> list[Path]:
    """Return the file and all that it imports. An installed package's own imports are not followed.

    `package` holds the folders that together are a solver's package.
    """
    found, waiting, listed = {file: None}, [file], functools.cache(_names_in)
    while waiting:
        importer = waiting.pop()
        for level, names in _imports_in(importer.read_bytes()):
            if level > len(importer.parents):
                continue
            if level:
                folder = importer.parents[level - 1]
                modules = _walk(package if folder in package else [folder], names, listed)
            else:
                modules = _absolute(names, listed)
            for module in modules:
                if module not in found:
                    found[module] = None
                    followed = is_users(module) or any(map(module.is_relative_to, package))
                    waiting += [module] if followed and module.suffix == ".py" else []
    return list(found)


@functools.cache
def _installed() -> list[Path]:
    python = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return [*map(Path, [*python, *site.getsitepackages(), site.getusersitepackages()]), PACKAGE, KERNELS]


@functools.lru_cache(maxsize=256)
def _imports_in(source: bytes) -> list[tuple[int, list[str]]]:
    """Return each import's count of leading dots, and the parts of its name."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []
    found = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            found += [(node.level, [*module, alias.name]) for alias in node.names]
    return found


def _absolute(names: list[str], listed: Callable[[Path], set[str]]) -> Iterator[Path]:
    try:
        spec = None if names[0] in _TRUSTED else importlib.util.find_spec(names[0])
    except (ImportError, ValueError):
        return
    if spec and spec.origin and Path(spec.origin).is_file():
        yield Path(spec.origin)
    if spec:
        yield from _walk([Path(each) for each in spec.submodule_search_locations or ()], names[1:], listed)


def _walk(folders: Sequence[Path], names: list[str], listed: Callable[[Path], set[str]]) -> Iterator[Path]:
    for name in names:
        for folder in folders:
            if name in listed(folder) and "__init__.py" in listed(folder / name):
                yield folder / name / "__init__.py"
                break
            if f"{name}.py" in listed(folder):
                yield folder / f"{name}.py"
                break
        folders = [folder / name for folder in folders if name in listed(folder)]


def _names_in(folder: Path) -> set[str]:
    try:
        return {each.name for each in folder.iterdir()}
    except OSError:
        return set()
