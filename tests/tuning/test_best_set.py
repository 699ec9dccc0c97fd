import itertools
import math

import numpy as np
import pytest

from kernelpipe.tuning.best_set import Coverage, best_single, choose, onednn_sets


def random_coverage(rng, problems, variants, objective="geomean", holes=0.3):
    seconds = np.exp(rng.normal(0, 2, (problems, 1)) + rng.normal(0, 0.7, (problems, variants)))
    gone = rng.random(seconds.shape) < holes
    gone[np.arange(problems), rng.integers(variants, size=problems)] = False
    seconds[gone] = np.inf
    return Coverage(seconds, seconds.min(axis=1), rng.uniform(0.1, 5, problems), objective)


def by_definition(coverage, chosen):
    rows = zip(coverage.weights, coverage.best, coverage.seconds.tolist(), strict=True)
    terms = [(weight, best, min(row[column] for column in chosen)) for weight, best, row in rows]
    if coverage.objective == "total":
        return sum(w * best for w, best, _ in terms) / sum(w * got for w, _, got in terms)
    return math.prod((best / got) ** (w / coverage.weights.sum()) for w, best, got in terms)


@pytest.mark.parametrize("objective", ["geomean", "total"])
def test_every_size_equals_brute_force(objective):
    rng = np.random.default_rng(0)
    for _ in range(40):
        variants = int(rng.integers(1, 9))
        coverage = random_coverage(rng, int(rng.integers(1, 16)), variants, objective, rng.uniform(0, 0.7))
        _, sets = choose(coverage, 3)
        assert [len(set(chosen)) for chosen in sets] == list(range(1, variants + 1))
        for chosen in sets:
            rivals = list(itertools.combinations(range(variants), len(chosen)))
            assert coverage.score(chosen) == pytest.approx(max(by_definition(coverage, r) for r in rivals))
            assert coverage.uncovered(chosen) == min(map(coverage.uncovered, rivals))


def test_large_matrix_is_never_below_greedy_and_never_worse_for_a_larger_k():
    coverage = random_coverage(np.random.default_rng(1), 300, 400, holes=0.05)
    scores = [coverage.score(chosen) for chosen in choose(coverage, 24)[1]]
    greedy = [coverage.score(chosen) for chosen in choose(coverage, 24, method="onednn")[1]]
    assert len(scores) == 24 and scores == sorted(scores)
    assert all(ours >= theirs for ours, theirs in zip(scores, greedy, strict=True))
    assert scores[7] > greedy[7]


def test_onednn_method_is_the_planners_loop():
    seconds = random_coverage(np.random.default_rng(2), 12, 9, holes=0).seconds
    seconds[:, 7] = seconds[:, 2]
    plain, chosen = Coverage(seconds, seconds.min(axis=1), np.ones(12)), []
    for found in onednn_sets(seconds):
        rest = [column for column in range(9) if column not in chosen]
        chosen.append(max(rest, key=lambda column: (by_definition(plain, [*chosen, column]), column)))
        assert found == chosen


def test_coverage_beats_speed_and_the_set_grows_when_k_cannot_cover():
    seconds = np.array([[1, 1000, np.inf], [np.inf, 1000, 1]])
    assert choose(Coverage(seconds, np.ones(2), np.array([1e6, 1e-6])), 1)[0] == [1]
    assert sorted(choose(Coverage(seconds[:, ::2], np.ones(2), np.ones(2)), 1)[0]) == [0, 1]


def test_target_gives_the_smallest_set_that_reaches_it():
    coverage = random_coverage(np.random.default_rng(3), 30, 10)
    selected, sets = choose(coverage, 1, target=0.95)
    assert coverage.score(selected) >= 0.95 > coverage.score(sets[len(selected) - 2])


def test_best_single_solves_the_most_problems_before_it_is_fast():
    assert best_single(np.array([[1, 9, 8], [np.inf, 1, 3]]), np.array([1.0, 1.0])) == 1
    assert best_single(np.array([[1, 9, 8], [np.inf, 1, 3]]), np.array([5.0, 1.0])) == 2
