"""What a finalist must pass besides its edge shapes: other inputs, a very long sum, and many launches."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice, product
from typing import NamedTuple

from kernelpipe.ops import Problem
from kernelpipe.ops.scenarios import Scenario
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import is_builtin

LONG_SUM = 2**17 + 3  # past a 16-bit count, and no multiple of a tile
LONGEST_SUM = 2**23  # a workload's longer sums are checked at this length, which float32 still adds exactly
MOST_BYTES, MOST_FLOPS, SHRUNK_TO = 2**24, 1e9, 160  # for a scenario
SAMPLED = 8  # one edge shape in so many gets one scenario
SCENARIOS = [scenario for scenario in Scenario if scenario]


class Repeats(NamedTuple):
    """Checked launches go on until either limit."""

    launches: int
    seconds: float


SOME = Repeats(32, 0.05)


def _many(problem: Problem) -> Repeats:
    """The count follows from the work, so that a busy machine checks no less."""
    return Repeats(min(max(10**9 // (problem.flops + 8 * problem.bytes), 4), 400), 2.0)


class Check(NamedTuple):
    problem: Problem
    scenario: Scenario = Scenario.USUAL
    repeats: Repeats | None = None


def wider_checks(
    variant: Variant, applies: Callable[[Problem], bool], edges: Sequence[Problem], solved: Iterable[Problem]
) -> list[Check]:
    """Return the checks of a variant that passed these edge shapes, and these problems of the workload."""
    solved = sorted(solved, key=lambda problem: (problem.flops, problem.id))
    kinds = {_path(variant, problem): problem for problem in sorted(edges, key=lambda problem: problem.flops)}
    # A form that no edge shape has is checked on the workload's smallest problem in it.
    smallest = {problem.form_values: problem for problem in reversed(solved)}
    shapes = [*kinds.values(), *(p for form, p in smallest.items() if all(form != each for each, _ in kinds))]
    checks: list[Check] = []
    for form in dict.fromkeys(problem.form_values for problem in shapes):
        # The largest shape of each sequence of kernels meets every scenario. In a form that the workload
        # lacks, they share the scenarios.
        own = [problem for problem in shapes if problem.form_values == form]
        turns = islice(zip(cycle(own), cycle(SCENARIOS)), max(len(own), len(SCENARIOS)))
        for problem, scenario in product(own, SCENARIOS) if form in smallest else turns:
            checks += [Check(each, scenario) for each in _affordable(variant, applies, edges, problem)]
    for problem in edges:
        turn, rest = divmod(zlib.crc32(problem.id.encode()), SAMPLED)
        checks += [] if rest else [Check(problem, SCENARIOS[turn % len(SCENARIOS)])]
    checks += [Check(problem, repeats=Repeats(0, 0)) for problem in shapes if variant.plan(problem).scratch]
    checks += [Check(problem, repeats=_many(problem)) for problem in (solved or shapes)[:1]]
    if solved and (long := next(filter(applies, _long_sums(solved)), None)):
        # Work-groups that run for long are sure to run at once, which shows a race between them.
        checks.append(Check(long, Scenario.INTEGERS, SOME))
    return list(dict.fromkeys(checks))


def _affordable(
    variant: Variant, applies: Callable[[Problem], bool], edges: Sequence[Problem], problem: Problem
) -> list[Problem]:
    """numpy makes a scenario's reference, which would take many seconds at a large size."""
    if problem.bytes <= MOST_BYTES and problem.flops <= MOST_FLOPS:
        return [problem]
    # A built-in solver's constants fix only sizes, so the variant that it was made from answers for it.
    if variant.specialised_for and is_builtin(variant.solver.folder):
        return []
    return [small if edges and applies(small := problem.shrunk(SHRUNK_TO)) else problem]


def _long_sums(solved: Sequence[Problem]) -> list[Problem]:
    """Return the op's small shapes with a long sum and, for a solver that takes none, the workload's own."""
    first, longest = solved[0], max(solved, key=lambda problem: problem.extents[3])
    terms = longest.extents[3]
    form = dict(zip(first.form_fields, first.form_values, strict=True))
    small = [each.replace(**form) for each in first.long_sums(min(max(LONG_SUM, terms), LONGEST_SUM))]
    return small + [longest] * (LONG_SUM <= terms <= LONGEST_SUM)


def _path(variant: Variant, problem: Problem) -> tuple[tuple[object, ...], tuple[str, ...]]:
    kernels = (launch.kernel for launch in variant.plan(problem).launches)
    return problem.form_values, (problem.kernel_macros, *kernels)
