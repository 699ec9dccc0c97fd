import itertools
import random

import numpy as np

from kernelpipe import Gemm
from kernelpipe.tuning.leaders import rank_leaders, representatives
from kernelpipe.tuning.search import propose

SPACE = {"A": [1, 2, 4, 8], "B": [16, 32, 64], "C": ["x", "y"]}


def proposals(count, space=SPACE, is_valid=lambda point: True, guesses=(), tried=(), leaders=(), seed=0):
    return propose(space, is_valid, guesses, tried, leaders, count, random.Random(seed))


def test_small_space_is_tried_whole_and_each_valid_point_once():
    tried = [{"A": 1, "B": 16, "C": "x"}]
    found = proposals(99, is_valid=lambda point: point["A"] < 8, tried=tried, leaders=tried)
    expected = [values for values in itertools.product(*SPACE.values()) if values[0] < 8]
    assert sorted(tuple(point.values()) for point in found + tried) == expected


def test_guesses_come_first_moved_into_a_narrowed_space():
    guesses = [{"A": 4, "B": 32, "C": "y"}, {"C": "z", "B": 128, "A": 2}]
    assert proposals(2, guesses=guesses) == [guesses[0], {"A": 2, "B": 64, "C": "x"}]


def test_later_round_starts_one_step_from_the_leader():
    leader = {"A": 1, "B": 32, "C": "x"}
    found = proposals(4, tried=[leader], leaders=[leader])
    assert {tuple(point.values()) for point in found} == {
        (2, 32, "x"),
        (1, 16, "x"),
        (1, 64, "x"),
        (1, 32, "y"),
    }


def test_seed_decides_the_proposals_even_in_a_space_too_large_to_list():
    space = {f"P{i}": range(10) for i in range(30)}
    assert proposals(5, space) == proposals(5, space) != proposals(5, space, seed=1)


def test_solver_without_parameters_has_one_variant():
    assert proposals(5, {}) == [{}] and proposals(5, {}, tried=[{}], leaders=[{}]) == []


def test_each_leader_adds_most_to_those_before_it():
    rng = np.random.default_rng(0)
    for _ in range(50):
        seconds, weights = rng.uniform(1, 9, (12, 6)), rng.uniform(1, 5, 12)
        seconds[:, 1:][rng.random((12, 5)) < 0.3] = np.inf
        speed = seconds.min(axis=1, keepdims=True) / seconds
        first, second = rank_leaders(seconds, weights, 2)
        assert first == np.argmax(weights @ speed)
        assert second == np.argmax(weights @ np.maximum(speed, speed[:, [first]]))


def test_leaders_include_understudies_but_no_variant_without_a_time():
    assert rank_leaders(np.array([[3, np.inf, 1, 2]]), np.ones(1), 9) == [2, 3, 0]


def test_representatives_come_from_every_cluster():
    kinds = [Gemm(m=1, n=4096, k=4096), Gemm(m=512, n=512, k=512), Gemm(m=4096, n=8, k=16, trans_a=True)]
    problems = [kind.replace(k=kind.k + step) for kind in kinds for step in range(5)]
    assert {problem.m for problem in representatives(problems, 3)} == {1, 512, 4096}
    assert set(representatives(problems, 99)) == set(problems)
