"""Turning a kernel template into one self-contained OpenCL source."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.files import digest, hash_files
from kernelpipe.solver import Solver, Variant

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)".*$', re.MULTILINE)
_VALUE = re.compile(r"[\w.+-]+(, [\w.+-]+)*", re.ASCII)


def generate(variant: Variant) -> str:
    """Return a variant's source: its parameters as `#define`s, then the kernel with its headers inlined."""
    solver, defines = variant.solver, variant.defines
    template = solver.folder / "kernel.cl.j2"
    text = _render(template, defines) if template.is_file() else _read(solver.folder / "kernel.cl")
    head = "".join(f"#define {name} {literal(value)}\n" for name, value in sorted(defines.items()))
    return head + "\n" + inline_headers(text, (solver.folder, solver.include))


def template_hash(solver: Solver) -> str:
    """Return a hash of what a solver's sources are made from."""
    folders, template = (solver.folder, solver.include), solver.folder / "kernel.cl.j2"
    if not template.is_file():
        return digest(inline_headers(_read(solver.folder / "kernel.cl"), folders))
    # A template can compute the name of a header.
    headers = [header for folder in folders for header in sorted(folder.glob("*.h"))]
    return digest(inline_headers(_read(template), folders), hash_files(*headers))


def literal(value: Any) -> str:
    """Return a parameter's value as C. Only numbers and single words pass, so none can carry code."""
    if isinstance(value, tuple):
        return ", ".join(map(literal, value))
    text = str(int(value) if isinstance(value, bool) else value)
    if not _VALUE.fullmatch(text):
        raise InputError(f"{value!r} cannot be a parameter's value. Use a number or one word.")
    return text


def inline_headers(text: str, folders: Sequence[Path]) -> str:
    """Replace the first `#include "x.h"` of each header with its text, and drop the later ones."""
    seen: set[Path] = set()

    def header(match: re.Match[str]) -> str:
        path = next((folder / match[1] for folder in folders if (folder / match[1]).is_file()), None)
        if path is None:
            # Left to the compiler, the line could find a file that is in no build's key.
            return f"#error header not found: {match[1]}"
        if path.resolve() in seen:
            return ""
        seen.add(path.resolve())
        return _INCLUDE.sub(header, _read(path))

    return _INCLUDE.sub(header, text)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _render(path: Path, defines: dict[str, Any]) -> str:
    import jinja2

    # Jinja's usual delimiters occur in C (`{{0}}`) and in PTX (`{%0}`).
    environment = jinja2.Environment(
        *("$%", "%$", "${", "}", "$#", "#$"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    try:
        return environment.from_string(_read(path)).render(defines)
    except jinja2.TemplateError as error:
        line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise InputError(f"{path}{line}: {error.message}") from error
