import itertools
import json
import math
import random
import runpy
import statistics
from typing import get_args

import pytest
from project import ROOT
from pydantic import ValidationError

from kernelpipe import InputError
from kernelpipe.pipeline.config import Search
from kernelpipe.results.tables import write_table
from kernelpipe.tuning.budget import PILOT, affordable, share_of
from kernelpipe.tuning.search import STRATEGIES, propose
from kernelpipe.tuning.space import count_valid, in_order

HUGE = {f"P{i}": range(10) for i in range(9)}
BOWL = {"A": range(8), "B": range(8), "C": range(8), "KIND": ["x", "y", "z"]}


def bowl(point):
    return 1 + sum((point[name] - 5) ** 2 for name in "ABC") / 10 + (point["KIND"] != "y")


def search(strategy, space, is_valid, counts, seed=0):
    tried = []
    for count in counts:
        slowdowns = [1 + sum(map(hash, point.values())) for point in tried]
        rng = random.Random(seed)
        tried += propose(space, is_valid, [], tried, tried[:5], count, rng, strategy, slowdowns)
    return [tuple(point.values()) for point in tried]


def test_config_offers_every_strategy():
    assert set(get_args(Search.model_fields["strategy"].annotation)) == set(STRATEGIES)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategy_reaches_each_valid_point_once(strategy):
    found = search(strategy, {"A": range(6), "B": range(7), "C": [3]}, lambda p: p["A"] != 2, [8, 8, 99, 5])
    assert sorted(found) == [point for point in itertools.product(range(6), range(7), [3]) if point[0] != 2]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_solver_without_parameters_is_one_point(strategy):
    assert search(strategy, {}, lambda point: True, [3, 3]) == [()]


@pytest.mark.parametrize("strategy", ["random", "neighbours", "model"])
def test_billion_points_are_sampled_by_the_seed(strategy):
    first, again, other = (search(strategy, HUGE, lambda p: p["P0"] == 3, [6, 6], s) for s in (0, 0, 1))
    assert first == again != other
    assert len(set(first)) == 12 and {point[0] for point in first} == {3}


@pytest.mark.parametrize("strategy", ["neighbours", "model"])
def test_lone_guess_leads_to_its_neighbours_where_valid_points_are_rare(strategy):
    guess, rng = dict.fromkeys(HUGE, 5), random.Random(0)

    def is_valid(point):
        return sum(abs(value - 5) for value in point.values()) <= 1

    assert len(propose(HUGE, is_valid, [guess], [guess], [guess], 8, rng, strategy, [1.0])) == 8


def test_model_loses_none_of_the_few_valid_points_that_it_draws():
    found = [
        search(name, HUGE, lambda p: not any(list(p.values())[:4]), [99]) for name in ("model", "random")
    ]
    assert len(found[0]) > 6 and set(found[0]) == set(found[1])


def test_model_takes_a_long_list_of_words():
    space = {"A": ["auto", *range(2000)], "B": range(4)}
    points = list(in_order(space))[::401]
    slowdowns = [1 + point["B"] for point in points]
    found = propose(space, bool, [], points, points[:1], 12, random.Random(0), "model", slowdowns)
    assert len(found) == 12 and found[0]["B"] == 0


def test_exhaustive_refuses_a_billion_points():
    with pytest.raises(InputError, match="1,000,000,000 raw points"):
        search("exhaustive", HUGE, bool, [1])


def test_valid_points_are_counted_or_estimated():
    assert count_valid(BOWL, lambda point: point["A"] < 3) == 3 * 8 * 8 * 3
    assert count_valid(HUGE, lambda point: point["P0"] < 3) == pytest.approx(3e8, rel=0.02)


def test_fraction_is_a_share_or_a_divisor():
    assert [share_of(193, f) for f in (1, 2, 0.5, 64, 512)] == [193, 96, 96, 3, 1]
    assert share_of(100, 0.29) == 29


def test_seconds_are_spread_over_the_rounds_after_the_pilot():
    assert affordable(100, [], 1, 3) == PILOT
    assert affordable(100, [1, 3, 2, 2], 2, 3) == 21
    assert affordable(100, [2] * 25, 3, 3) == 25
    assert affordable(1, [2] * 4, 2, 2) == 0


def test_default_budget_yields_to_another_limit_but_a_given_one_holds():
    for other in {"fraction": 2}, {"seconds": 9}, {"strategy": "exhaustive"}:
        assert Search(**other).is_limited and Search(**other, budget=5).budget == 5
    assert not Search(strategy="model").is_limited and not Search(budget=None).is_limited
    with pytest.raises(ValidationError, match="at least 2 with search.seconds"):
        Search(seconds=9, rounds=1)


def test_only_a_long_search_by_the_model_gets_a_third_round():
    long = {"budget": 49}, {"fraction": 0.1}, {"seconds": 9}
    assert [Search(**limit).rounds for limit in long] == [3, 3, 3]
    assert [Search(**limit, strategy="neighbours").rounds for limit in long] == [2, 2, 2]
    assert [Search(**given).rounds for given in ({}, {"budget": 48}, {"budget": 99, "rounds": 2})] == [2] * 3


@pytest.mark.parametrize("op", ["gemm", "conv"])
def test_default_strategy_nears_the_optimum_of_the_published_spaces(op):
    replay, search = runpy.run_path(str(ROOT / "benchmarks" / "replay.py")), Search(fraction=0.1)
    spaces = replay["measured_spaces"](ROOT / "results" / "published" / "spaces" / op).values()
    assert [len(measured) for measured in spaces] == [1052] * 4
    for measured in spaces:
        ours, uniform = (
            statistics.median(replay["gap"](measured, name, 0.1, search.rounds, seed) for seed in range(20))
            for name in (search.strategy, "random")
        )
        assert ours <= 0.03 and ours < uniform


def test_replay_goes_by_verified_times_and_guided_strategies_descend_a_bowl(tmp_path, capsys):
    points = list(in_order(BOWL))
    # The first point is by far the quickest, but wrong.
    rows = [
        {"variant": str(at), "problem": "p", "solver": "s", "params": json.dumps(point)}
        | ({"seconds": bowl(point), "verdict": "pass"} if at else {"seconds": 0.01, "verdict": "fail"})
        for at, point in enumerate(points)
    ]
    for name in "variants", "runs", "verdicts":
        write_table(tmp_path / "device" / f"{name}.parquet", rows)
    replay = runpy.run_path(str(ROOT / "benchmarks" / "replay.py"))
    measured = replay["measured_spaces"](tmp_path)["device", "s", "p"]
    assert [seconds for _, seconds in measured] == [math.inf, *map(bowl, points[1:])]
    assert replay["gap"](measured, "random", 1, 2, 0) == 0

    replay["main"]([str(tmp_path), "--seeds", "3", "--share", "0.05", "--rounds", "5"])
    cells = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    neighbours, uniform, model = (float(cell.partition("%")[0]) for cell in cells[4:])
    assert cells[:4] == ["device", "s", "p", "1536"] and neighbours == model == 0 < uniform
