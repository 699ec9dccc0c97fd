from types import SimpleNamespace

import pytest

from kernelpipe.ops import Gemm
from kernelpipe.pipeline.survey import MOST_HOST_BYTES, _generate


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_shapes_around_a_float64_gemm_are_small_enough_for_numpy(kind):
    problem = Gemm(m=3000, n=3000, k=3000, dtype="float64")
    job = SimpleNamespace(
        device=SimpleNamespace(kind=kind),
        problems={problem.id: problem},
        settings=lambda _: SimpleNamespace(shapes=8, seed=0),
    )
    shapes = _generate(job, "gemm")
    assert len(shapes) == 8
    assert all(shape.dtype == "float64" and shape.bytes <= MOST_HOST_BYTES for shape in shapes)
