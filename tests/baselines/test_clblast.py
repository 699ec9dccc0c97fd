"""Stock and tuned CLBlast compute the right thing, each with its own parameters."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from direct import error_share, random_inputs
from under_oclgrind import under_oclgrind

from kernelpipe import Gemm
from kernelpipe.baselines import load_baseline
from kernelpipe.baselines._clblast_call import ClblastCall
from kernelpipe.baselines._clblast_library import ClblastError
from kernelpipe.baselines._clblast_space import SPACES, XGEMM
from kernelpipe.baselines.clblast_tuned import NEIGHBOURS, Search
from kernelpipe.ops.problem import problem_from

GPU_LIMITS = 1024, 48 * 1024


@pytest.fixture
def clblast():
    baseline = load_baseline("clblast")
    if reason := baseline.missing():
        pytest.skip(reason)
    return baseline


def conv(**fields):
    return problem_from({"op": "conv", "n": 2, "c": 3, "h": 12, "w": 10, "k": 9, "r": 3, "s": 2} | fields)


def assert_right(call, problem, inputs):
    assert len(call.time(1, cold=False)) == 1
    assert error_share(problem, inputs, call.result()) <= 1


def check_stock(device, queue):
    for problem in (
        Gemm(m=13, n=17, k=9, trans_a=True, alpha=-2, beta=0.5),
        Gemm(m=5, n=20, k=7, trans_b=True, batch=2),
        conv(stride=[2, 3], pad=[1, 2], dilation=[1, 2], pad_bottom=0),
    ):
        inputs = random_inputs(problem, np.random.default_rng(0))
        assert load_baseline("clblast").applies(problem)
        assert_right(load_baseline("clblast").prepare(queue, problem, inputs), problem, inputs)


def check_overrides(device, queue):
    problem = Gemm(m=13, n=17, k=9)
    inputs = random_inputs(problem, np.random.default_rng(0))
    stock, tuned, broken = (ClblastCall(queue, problem, inputs) for _ in range(3))
    tuned.use(XGEMM.overrides((8, 2, 4, 4, 16, 4, 4, 16, 1, 1, 1, 1, 4, 4)))
    with pytest.raises(ClblastError):
        broken.use(tuned.overrides | {"Xgemm": tuned.overrides["Xgemm"] | {"VWM": 7}})  # there is no float7
    stock.use({})
    assert_right(stock, problem, inputs)
    assert_right(tuned, problem, inputs)


# PoCL takes half a minute to build each of CLBlast's routines, and Oclgrind a second.
def test_stock_matches_float64(clblast):
    under_oclgrind(check_stock)


def test_an_override_takes_effect_and_never_reaches_stock(clblast):
    under_oclgrind(check_overrides)


@pytest.mark.parametrize("fields", [{"bias": True}, {"relu": True}, {"groups": 3}, {"pad_bottom": 1}])
def test_convolutions_that_convgemm_cannot_do_are_declined(fields):
    assert not load_baseline("clblast").applies(conv(**fields))


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_seeds_keep_the_constraints(space):
    assert all(space.fits(point, *GPU_LIMITS) for point in itertools.chain(*space.seeds.values()))


class Replay:
    """A call whose time and result are functions of its parameters."""

    def __init__(self, seconds, wrong=lambda params: False):
        self.seconds, self.wrong, self.used = seconds, wrong, []
        limits = SimpleNamespace(max_work_group_size=GPU_LIMITS[0], local_mem_size=GPU_LIMITS[1])
        self.queue = SimpleNamespace(device=limits)
        self.output = SimpleNamespace(read=lambda last: np.full(4, 2.0 if self.wrong(self.params) else 1.0))

    def use(self, overrides):
        self.params = overrides.get("Xgemm", {})
        self.used.append(self.params)

    def time(self, count, cold):
        return [self.seconds(self.params)] * count


def test_search_takes_the_fastest_right_candidate_and_then_only_winners():
    search = Search(dataclasses.replace(XGEMM, moves=["KWI", "KWG"]), seconds_left=1000)
    call = Replay(lambda p: 1 / p.get("KWI", 0.5) / p.get("MWG", 1), wrong=lambda p: p.get("NWG") == 128)
    search.tune(call, "gpu")
    assert (call.params["MWG"], call.params["NWG"]) == (128, 64)
    assert call.params["KWI"] > 2
    assert len(search.built) == NEIGHBOURS

    search.seconds_left, later = 0, Replay(lambda p: 2 if p else 1)
    search.tune(later, "gpu")
    assert later.used == [{}, call.params, {}]
