import numpy as np
import pytest
from direct import assert_matches_float64
from under_oclgrind import under_oclgrind

from kernelpipe import Conv
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver

PARAMS = {
    "conv_depthwise_packs": {"COLUMNS": 4, "GROUP": 64},
    "conv_depthwise_3x3": {"ROWS": 2, "COLUMNS": 2},
}


def check_edges(device, queue, name, dtype="float16", epilogue=""):
    variant = Variant(load_solver(find_solver(name), device), PARAMS[name])
    cases = [case for case in Conv.edge_cases([]) if case.direction == "forward" and not case.relu]
    cases.append(Conv(n=1, c=8, h=5, w=11, k=8, r=3, s=3, groups=8, dilation_w=2, pad_right=-1))
    cases = [case.replace(dtype=dtype, layout="nhwc", epilogue=epilogue) for case in cases]
    accepted = assert_matches_float64(queue, variant, cases, np.random.default_rng(0))
    assert accepted >= (3 if "3x3" in name else 30)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARAMS)
def test_bfloat16_with_an_epilogue_matches_float64(name, device, queue):
    check_edges(device, queue, name, "bfloat16", "silu(sum) * scale + residual")


@pytest.mark.slow
@pytest.mark.parametrize("name", PARAMS)
def test_edge_shapes_are_right_with_no_race_or_stray_access(name):
    assert under_oclgrind(check_edges, name, races=True) == ""


def test_edge_shapes_reach_every_size_of_pack_and_width_of_filter(device):
    variant = Variant(
        load_solver(find_solver("conv_depthwise_packs"), device), PARAMS["conv_depthwise_packs"]
    )
    cases = [case.replace(dtype="float16", layout="nhwc") for case in Conv.edge_cases([4])]
    reached = {variant.plan(case).launches[-1].kernel for case in cases if variant.applies(case)}
    assert reached == {f"float16_{pack}_{width}" for pack in (8, 2, 1) for width in (0, 3, 5, 7)}
