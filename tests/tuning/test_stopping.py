import numpy as np
import pytest
from scipy import stats

from kernelpipe.tuning.stopping import is_far_slower, is_settled, median_interval


@pytest.mark.parametrize("count", [6, 7, 9, 20, 57, 200, 2000])
def test_interval_is_the_narrowest_that_holds_the_median_95_times_in_100(count):
    low, high = median_interval(list(range(count))[::-1])
    assert high == count - 1 - low
    assert 2 * stats.binom.cdf(low, count, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 1, count, 0.5)


def test_five_samples_never_settle_and_six_equal_ones_do():
    assert not is_settled([1.0] * 5, 0.5)
    assert is_settled([1.0] * 6, 1e-9)


def test_outlier_does_not_keep_sampling_going_but_noise_does():
    assert is_settled([1.0, 1.001] * 10 + [50.0], 0.01)
    assert not is_settled(list(np.random.default_rng(0).uniform(1, 2, 21)), 0.01)


def test_hiccup_does_not_make_a_short_kernel_far_slower():
    assert not is_far_slower(1e-3, 1e-5)
    assert is_far_slower(0.5, 0.1) and not is_far_slower(0.3, 0.1)
