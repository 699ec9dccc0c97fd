import dataclasses
import json

import numpy as np
import pytest
import simulated_gpu

from kernelpipe import Gemm
from kernelpipe.tuning.dispatch import Model, predict, sizes
from kernelpipe.tuning.dispatch_fit import fit_models, shares_of_best

SEEDS = [Gemm(m=m, n=n, k=k) for m in (64, 2048) for n in (8, 128, 4096) for k in (256, 8192)]


def shapes(count, seed):
    rng = np.random.default_rng(seed)
    return [SEEDS[at % len(SEEDS)].nearby(rng).replace(trans_a=rng.random() < 0.3) for at in range(count)]


def geomean(shares):
    return np.exp(np.log(shares).mean())


@pytest.fixture(scope="module")
def models():
    return fit_models(simulated_gpu.samples(shapes(90, 0)), {}, simulated_gpu.UNITS)


def test_picks_on_unseen_shapes_come_near_the_best_where_no_one_variant_does(models):
    unseen = simulated_gpu.samples(shapes(100, 1))
    assert geomean(shares_of_best(models, unseen)) > 0.97
    assert max(geomean(shares_of_best({name: model}, unseen)) for name, model in models.items()) < 0.85


def test_prediction_holds_far_beyond_the_fitted_sizes(models):
    for name, (sample,) in simulated_gpu.samples([Gemm(m=50_000, n=50_000, k=50_000)]).items():
        assert 0.5 < predict(models[name], sample.problem, sample.plan) / sample.seconds < 2


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_samples_give_a_model_that_is_plain_data_and_keeps_their_times(count):
    samples = simulated_gpu.samples(shapes(count, 2))
    for name, model in fit_models(samples, {}, simulated_gpu.UNITS).items():
        stored = Model(**json.loads(json.dumps(dataclasses.asdict(model), allow_nan=False)))
        for problem, plan, seconds in samples[name]:
            assert predict(stored, problem, plan) == pytest.approx(seconds, rel=0.25)


def test_main_work_is_found_under_each_of_its_names(models):
    for model in models.values():
        for sample in simulated_gpu.samples(shapes(12, 3))[str(simulated_gpu.VARIANTS[4])]:
            groups = np.prod(sample.plan.launches[0].global_size) / 256
            assert sizes(sample.problem, sample.plan, model.kernels)[6] == groups
