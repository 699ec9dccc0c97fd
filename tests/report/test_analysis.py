import json

import pytest
from made_up import PROBLEMS, write_results

from kernelpipe.report import analysis
from kernelpipe.report.results import load_results
from kernelpipe.results.tables import write_table


def device(folder):
    return load_results(folder).devices[0]


def test_best_is_the_fastest_verified_qualified_variant_and_prefers_a_final_time(tmp_path):
    times = {
        "peer-gemm": [1, 1],
        "wrong-1": [2, 2],
        "edgy-1": [3, 3],
        "lucky-1": [4, 4],
        "sound-1": [5, 5],
        "zero-1": [1, 1],
    }
    changes = {(place, "wrong-1"): {"verdict": "fail"} for place in (0, 1)}
    changes |= {(place, "zero-1"): {"seconds": 0.0} for place in (0, 1)}
    changes |= {pair: {"final": False} for pair in [(0, "lucky-1"), (1, "lucky-1"), (1, "sound-1")]}
    write_results(tmp_path, times, changes=changes)
    write_table(tmp_path / "card/qualification.parquet", [{"variant": "edgy-1", "qualified": False}])
    assert [device(tmp_path).best[problem]["variant"] for problem in PROBLEMS[:2]] == ["sound-1", "lucky-1"]


def test_problem_that_only_a_left_out_variant_passes_is_solved(tmp_path):
    write_results(tmp_path, {"edgy-1": [3, 3]})
    write_table(tmp_path / "card/qualification.parquet", [{"variant": "edgy-1", "qualified": False}])
    assert not device(tmp_path).unsolved


def test_parameter_that_sets_the_speed_explains_all_of_it(tmp_path):
    # Odd variants have TILE=16, and UNROLL is independent of that.
    write_results(tmp_path, {f"a-{v}": [1 + v % 2, 5 * (1 + v % 2)] for v in range(12)})
    tile, unroll = analysis.effects(device(tmp_path))
    assert (tile.parameter, unroll.parameter) == ("TILE", "UNROLL")
    assert (tile.explained, unroll.explained) == pytest.approx((1, 0))
    assert tile.speeds == pytest.approx({"8": 1, "16": 0.5})


def test_convergence_starts_once_every_problem_is_solved(tmp_path):
    write_results(tmp_path, {"a-1": [4, None], "a-2": [8, 4], "a-3": [1, 8], "a-4": [2, 1]})
    tried, shares = zip(*analysis.convergence(device(tmp_path), "gemm"), strict=True)
    assert tried == (2, 3, 4) and shares == pytest.approx((0.25, 0.5, 1))


def test_roofline_share_takes_the_tighter_ceiling(tmp_path):
    write_results(tmp_path, {"a-1": [1e-3]})
    for flops, bandwidth, share in (1e10, 1e12, 0.1), (1e12, 1e8, 0.8):  # 1 MFLOP and 80 kB
        write_table(
            tmp_path / "card/ceilings.parquet", [{"flops_per_second": flops, "bytes_per_second": bandwidth}]
        )
        found = device(tmp_path)
        assert analysis.roofline_share(found, found.best[PROBLEMS[0]]) == pytest.approx(share)
        op = found.ops[PROBLEMS[0]]
        op["spec"] = json.dumps(json.loads(op["spec"]) | {"dtype": "float16"})  # only bandwidth binds it
        narrow = analysis.roofline_share(found, found.best[PROBLEMS[0]])
        assert narrow == (pytest.approx(share) if bandwidth < flops else None)
