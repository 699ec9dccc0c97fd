"""Turning a kernel template into one self-contained OpenCL source."""

import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.files import digest, hash_files
from kernelpipe.solver import Solver, Variant

_DIRECTIVE = re.compile(
    r'^[ \t]*#[ \t]*(?:include[ \t]*"(?P<header>[^"\n]+)"|(?P<condition>if|endif))', re.MULTILINE
)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_VALUE = re.compile(r"[\w.+-]+(, [\w.+-]+)*", re.ASCII)


def generate(variant: Variant) -> str:
    """Return a variant's source: its parameters as `#define`s, then the kernel with its headers inlined."""
    solver, defines = variant.solver, variant.defines
    folders, template = (solver.folder, solver.include), solver.folder / "kernel.cl.j2"
    if template.is_file():
        text = inline_headers(_render(template, defines), folders)
    else:
        text = solver._inlined = solver._inlined or _plain(solver)
    head = "".join(f"#define {name} {literal(value)}\n" for name, value in sorted(defines.items()))
    return head + "\n" + text


def template_hash(solver: Solver) -> str:
    """Return a hash of what a solver's sources are made from."""
    folders, template = (solver.folder, solver.include), solver.folder / "kernel.cl.j2"
    if not template.is_file():
        return digest(_plain(solver))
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
    """Replace each `#include "x.h"` with the header's text.

    The shared headers, in the last folder, count as having `#pragma once`. Others follow C's rules.
    """
    included: set[Path] = set()  # the once-only headers that the compiler is sure to have read
    perhaps: set[Path] = set()  # and those that were included under an `#if`
    conditions = 0

    def expand(match: re.Match[str], within: tuple[Path, ...]) -> str:
        nonlocal conditions
        if not match["header"]:
            conditions += -1 if match["condition"] == "endif" else 1
            return match[0]
        beside = [path.parent for path in within[-1:] if path.parent != folders[-1]]
        found = (folder / match["header"] for folder in (*beside, *folders))
        path = next((path for path in found if path.is_file()), None)
        if path is None:
            # Left to the compiler, the line could find a file that is in no build's key.
            return f"#error header not found: {match['header']}"
        real = path.resolve()
        if real in included or any(real == outer.resolve() for outer in within):
            return ""
        body, pragmas = _ONCE.subn("", _read(path))
        # A newline ends a last comment, and keeps what follows the `#include` off the header's last line.
        body, guarded = body.removesuffix("\n") + "\n", False
        if pragmas or path.parent == folders[-1]:
            guarded = conditions > 0 or real in perhaps
            (perhaps if conditions else included).add(real)
        guard = f"INCLUDED_{digest(body)[:8]}"
        body = _DIRECTIVE.sub(lambda inner: expand(inner, (*within, path)), body)
        return f"#ifndef {guard}\n#define {guard}\n{body}#endif\n" if guarded else body

    return _DIRECTIVE.sub(lambda match: expand(match, ()), text)


def _plain(solver: Solver) -> str:
    return inline_headers(_read(solver.folder / "kernel.cl"), (solver.folder, solver.include))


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
    except Exception as error:
        # Jinja gives each line of a template a frame in the traceback.
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == "<template>"]
        line = frames[-1].lineno if frames else getattr(error, "lineno", 1)
        raise InputError(f"{path}, line {line}: {getattr(error, 'message', error)}") from error
