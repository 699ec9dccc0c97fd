"""The edge shapes on which a variant is checked before it may enter a library."""

from collections.abc import Callable, Iterable
from typing import Any

from kernelpipe.ops import OPS, Problem
from kernelpipe.solver import Variant

LARGEST_TILE = 512
FORM = ("dtype", "layout", "tf32")
STEP = 19  # another form gets every so-many shapes, beside those that it needs for the options


def edge_shapes(
    variant: Variant, applies: Callable[[Problem], bool], workload: Iterable[Problem]
) -> list[Problem]:
    """Return the edge shapes that a variant claims to accept.

    It gets all of them in its first type and layout, and in those of the workload. In any other it gets a
    sample that has every combination of options.
    """
    solver = variant.solver
    cases = OPS[solver.op].edge_cases(
        sorted({t for t in solver.tiles(variant.params) if 1 < t <= LARGEST_TILE})
    )
    forms: list[dict[str, Any]] = [{"dtype": dtype} for dtype in solver.dtypes]
    if cases and hasattr(cases[0], "layout"):
        forms = [form | {"layout": layout} for form in forms for layout in solver.layouts]
    if cases and hasattr(cases[0], "tf32"):
        forms += [form | {"tf32": True} for form in forms if form["dtype"] == "float32"]
    used = {_form(problem) for problem in workload if problem.op == solver.op}
    shapes: list[Problem] = []
    for offset, form in enumerate(forms):
        taken = [problem for case in cases if applies(problem := case.replace(**form))]
        if taken and shapes and _form(taken[0]) not in used:
            by_options = {frozenset(problem.spec()): problem for problem in taken}
            taken = [*by_options.values(), *taken[offset::STEP]]
        shapes += taken
    return list(dict.fromkeys(shapes))


def _form(problem: Problem) -> tuple[Any, ...]:
    return tuple(getattr(problem, name, None) for name in FORM)
