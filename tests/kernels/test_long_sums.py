"""No sound variant fails the pipeline's own check, however long its sum."""

import numpy as np
import pytest
from portable import SOLVERS, accepted, small_variants

from kernelpipe import Conv, Gemm
from kernelpipe.backends import open_backend
from kernelpipe.backends.opencl.programs import build_program
from kernelpipe.measure.comparison import Allowance
from kernelpipe.measure.session import Session
from kernelpipe.solver.catalog import find_solver, load_solver
from kernelpipe.solver.source import generate
from kernelpipe.tuning.verdicts import judge

LONGEST = 100_000


def gemms(terms, rng):
    m, n = (int(size) for size in rng.integers(1, 20, 2))
    problem = Gemm(m=m, n=n, k=terms, alpha=rng.choice([1, -0.3]), beta=rng.choice([0, 1.5]))
    return [problem, problem.replace(m=1)]


def convs(terms, rng):
    """Return a 3×3 layer, one with a single output pixel, and depthwise ones, whose sums are their taps.

    Gradients of weights, whose sums are their pixels, come last.
    """
    k, h, w = (int(size) for size in rng.integers(2, 5, 3))
    fused = {"n": 1, "k": k + 1, "bias": rng.random() < 0.5, "relu": rng.random() < 0.5}
    side, rows = int(terms**0.5), max(4, terms // 26)
    return [
        Conv(c=max(terms // 9, 16), h=h, w=w, r=3, s=3, pad_top=1, pad_left=1, **fused),
        Conv(c=terms, h=1, w=1, r=1, s=1, **fused),
        *(Conv(c=k + 1, groups=k + 1, h=r + h, w=r + w, r=r, s=r, **fused) for r in (side, min(side, 15))),
        Conv(c=8, groups=8, h=side + h, w=side + w, r=side, s=side, **fused | {"k": 8}),
        Conv(c=8, groups=8, h=3 + h, w=3 + w, r=3, s=3, **fused | {"k": 8}),
        *(
            Conv(
                n=2,
                c=c,
                groups=groups,
                h=rows + 2,
                w=15,
                k=c,
                r=3,
                s=3,
                direction="backward_weights",
                bias=True,
            )
            for c, groups in ((16, 1), (3, 3))
        ),
    ]


SHAPES = {"gemm": gemms, "conv": convs}


@pytest.fixture(scope="module")
def session(device):
    return Session(device, [], open_backend(device, timed=True))


@pytest.mark.parametrize("name", [name for name in SOLVERS if load_solver(find_solver(name)).op in SHAPES])
def test_sound_variant_passes_with_sums_of_up_to_100_000_terms(name, device, session):
    rng = np.random.default_rng(0)
    for variant in small_variants(name, device):
        lengths = [LONGEST, LONGEST - 9, *(int(LONGEST ** rng.uniform(0.3, 1)) for _ in range(3))]
        problems = [
            p for terms in lengths for p in accepted(variant, SHAPES[variant.solver.op](terms, rng))[:1]
        ]
        assert len(problems) >= 3
        # Asking PoCL for a binary would compile each kernel once more.
        session._programs[name] = build_program(session.queue, generate(variant), variant.options), {}
        for problem in problems:
            session.open(problem)
            session.bind(name, name, variant.plan(problem))
            for mirrored in {False, bool(problem.mirrored)}:
                burst = session.burst(
                    name, Allowance(variant.solver.error_factor(variant.params)), 1, False, mirrored
                )
                verdict, reason = judge({"status": "ok", "seconds": 1, "cause": ""} | burst.evidence, 1.0)
                assert verdict == "pass", (dict(variant.params), problem.id, reason)
