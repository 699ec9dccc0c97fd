import subprocess
import sys

import numpy as np
import pytest
from made_up import write_results
from project import ROOT

from kernelpipe.errors import InputError
from kernelpipe.report.compare import compare
from kernelpipe.report.merge import merge
from kernelpipe.report.render import write_report
from kernelpipe.report.results import load_results

# The standard deviations of log time: of a whole run, of one variant on one problem, and of one sample.
QUIET = {"kind": "gpu", "noise": (0.005, 0.007, 0.002)}
NOISY = {"kind": "cpu", "noise": (0.05, 0.08, 0.01)}


def simulate(folder, seed, kind, noise, slowdown=1.0):
    """Write a run of 20 problems whose samples are far steadier than its medians are between runs."""
    rng = np.random.default_rng(seed)
    times = 1e-3 * slowdown * np.exp(rng.normal(0, noise[0]) + rng.normal(0, noise[1], (4, 20)))
    columns = {f"a-{v}": times[v] * (1 + v / 10) for v in range(4)}
    return load_results(write_results(folder, columns, kind=kind, spread=noise[2]))


def verdicts(old, new, min_effect=0.1):
    (comparison,) = compare(old, new, min_effect)
    return [change.verdict for change in comparison.changes]


def load(folder, times, **options):
    return load_results(write_results(folder, times, **options))


@pytest.mark.parametrize("device", [QUIET, NOISY])
def test_independent_unchanged_runs_show_no_regression(tmp_path, device):
    runs = [simulate(tmp_path / str(seed), seed, **device) for seed in range(11)]
    for old, new in zip(runs, runs[1:], strict=False):
        assert set(verdicts(old, new)) <= {"same", "ambiguous"}


@pytest.mark.parametrize("planted", [1, 10, 20])
@pytest.mark.parametrize(("device", "factor"), [(QUIET, 1.2), (NOISY, 2.0)])
def test_planted_slowdown_is_flagged_on_one_problem_or_half_or_all(tmp_path, device, factor, planted):
    slowdown = np.where(np.arange(20) < planted, factor, 1)
    old, new = (
        simulate(tmp_path / "old", 1, **device),
        simulate(tmp_path / "new", 2, **device, slowdown=slowdown),
    )
    found = verdicts(old, new)
    assert "slower" in found[:planted] and "slower" not in found[planted:]
    assert set(found[:planted]) <= ({"slower"} if device is QUIET else {"slower", "ambiguous"})
    assert "faster" in verdicts(new, old) and "slower" not in verdicts(new, old)


def test_slow_median_with_fast_samples_is_ambiguous(tmp_path):
    disturbed = {(0, "a-1"): {"samples": [1.0, 3.0, 3.0]}}
    assert verdicts(
        load(tmp_path / "old", {"a-1": [1.0]}), load(tmp_path / "new", {"a-1": [3.0]}, changes=disturbed)
    ) == ["ambiguous"]


@pytest.mark.parametrize(("spread", "verdict"), [(0.002, "slower"), (0.05, "ambiguous")])
def test_cpu_with_too_few_repeats_is_trusted_only_if_its_samples_are_steady(tmp_path, spread, verdict):
    old = load(tmp_path / "old", {"a-1": [1, 1]}, kind="cpu", spread=spread)
    new = load(tmp_path / "new", {"a-1": [1.3, 2.5]}, kind="cpu", spread=spread)
    assert verdicts(old, new) == [verdict, "slower"]


def test_noise_that_hides_one_doubled_time_does_not_hide_a_doubled_workload(tmp_path):
    busy = {"kind": "cpu", "noise": (0.05, 0.2, 0.1)}
    old = simulate(tmp_path / "old", 1, **busy)
    one, every = np.where(np.arange(20) < 1, 2, 1), 2
    assert verdicts(old, simulate(tmp_path / "one", 2, **busy, slowdown=one))[0] == "ambiguous"
    assert verdicts(old, simulate(tmp_path / "every", 2, **busy, slowdown=every)).count("slower") > 10


def test_slowdown_that_the_baseline_shares_is_the_machines(tmp_path):
    old = load(tmp_path / "old", {"a-1": [1, 1], "peer-gemm": [1, 1]})
    new = load(tmp_path / "new", {"a-1": [1.3, 2], "peer-gemm": [1.3, 1.3]})
    assert verdicts(old, new) == ["ambiguous", "slower"]
    assert "machine itself changed" in compare(old, new, 0.1)[0].warnings[0]


def test_times_are_paired_with_an_unchanged_baselines_on_a_machine_that_drifts(tmp_path):
    def run(seed, slowdown, version="1"):
        rng = np.random.default_rng(seed)
        pace = np.exp(rng.uniform(0, 0.8, 6))
        times = {f"a-{v}": pace * slowdown * rng.normal(1 + v / 10, 0.02, 6) for v in range(3)}
        return load(tmp_path / str(seed), times | {"peer-gemm": pace}, baselines={"peer": version})

    old = run(0, 1)
    assert set(verdicts(old, run(1, 1))) <= {"same", "ambiguous"}
    (slowed,) = compare(old, run(2, 1.5), 0.1)
    assert all(c.paired == pytest.approx(1.5, 0.1) for c in slowed.changes)
    assert all((c.verdict == "slower") == (c.new > 1.1 * c.old) for c in slowed.changes) and slowed.regressed
    (upgraded,) = compare(old, run(3, 1.5, version="2"), 0.1)
    assert not any(c.paired for c in upgraded.changes) and "peer has another version" in str(
        upgraded.warnings
    )


@pytest.mark.parametrize("evidence", ["steady baselines", "new builds"])
def test_uneven_regression_on_a_quiet_device_is_not_taken_for_noise(tmp_path, evidence):
    def run(seed, slowdown):
        rng = np.random.default_rng(seed)
        times = {f"a-{v}": slowdown * rng.normal(1 + v / 10, 0.004, 20) for v in range(4)}
        times |= {"peer-gemm": rng.normal(1, 0.004, 20)} if evidence == "steady baselines" else {}
        results = load(tmp_path / str(seed), times)
        if evidence == "new builds":
            results.devices[0].tables["builds"] = [{"variant": name, "key": seed} for name in times]
        return results

    assert set(verdicts(run(0, 1), run(1, np.linspace(1.15, 1.8, 20)))) == {"slower"}


def test_baselines_own_change_makes_no_regression_on_a_quiet_device(tmp_path):
    def run(seed, peer):
        rng = np.random.default_rng(seed)
        pace = rng.normal(1, 0.005, 20)
        times = {f"a-{v}": pace * rng.normal(1, 0.001, 20) for v in range(4)} | {"peer-gemm": pace * peer}
        return load(tmp_path / str(seed), times, baselines={"peer": "1"})

    assert set(verdicts(run(0, 1), run(1, 0.75))) == {"same"}


def test_20_percent_is_flagged_in_the_published_gpu_report():
    old, new = (load_results(ROOT / "results" / "published" / "gpu") for _ in range(2))
    assert set(verdicts(old, new)) == {"same"}
    device = new.devices[0]
    samples = device.samples
    device.samples = lambda runs: [[1.2 * sample for sample in each] for each in samples(runs)]
    for run in device.best.values():
        run["seconds"] *= 1.2
    found = verdicts(old, new)
    assert found.count("slower") > 0.9 * len(found)


def test_problems_that_come_go_break_and_mend_are_listed(tmp_path):
    old = load(tmp_path / "old", {"a-1": [1, "crash", "crash"]})
    new = load(tmp_path / "new", {"a-1": ["crash", 1, "crash", 1]})
    assert verdicts(old, new) == ["newly fails", "fixed", "still fails", "added"]
    assert verdicts(new, old) == ["fixed", "newly fails", "still fails", "lost"]
    (comparison,) = compare(old, new, 0.1)
    assert comparison.regressed and "a-1 newly fails on 1 problem." in comparison.warnings


def test_other_device_or_protocol_is_warned_of(tmp_path):
    old = load(tmp_path / "old", {"a-1": [1]})
    cold = {(0, "a-1"): {"cache": "cold"}}
    new = load(
        tmp_path / "new", {"a-1": [1]}, device="other", changes=cold, config={"timing": {"budget_s": 1}}
    )
    assert compare(old, new, 0.1)[0].warnings == [
        "timing.budget_s differs: 0.05, now 1.0.",
        "The device differs: The card, now The other.",
        "The cache differs: warm, now cold.",
    ]


def test_several_devices_are_paired_by_name(tmp_path):
    folders = [write_results(tmp_path / name, {"a-1": [1]}, device=name) for name in "xyz"]
    both = load_results(merge(tmp_path / "both", folders[:2], "Both"))
    found = compare(both, load_results(folders[1]), 0.1)
    assert [(c.device, c.changes[0].verdict) for c in found] == [("x", "lost"), ("y", "same")]
    with pytest.raises(InputError, match="no device is in both"):
        compare(both, load_results(folders[2]), 0.1)


def test_command_takes_a_published_report_and_exits_1_on_a_regression(tmp_path):
    published = write_report(write_results(tmp_path / "old", {"a-1": [1e-3]}), "Old")
    new = write_results(tmp_path / "new", {"a-1": [1.2e-3]}, names=["a|b"])

    def run(*args):
        command = [sys.executable, "-m", "kernelpipe", "compare", published, *args]
        return subprocess.run(command, capture_output=True, text=True)

    slower = run(new, "--markdown")
    assert slower.returncode == 1
    assert "| **slower** | +20.0% | 1.00 ms | 1.20 ms | gemm-m100-n100-k50 (a\\|b) |" in slower.stdout
    lenient = run(new, "--min-effect", "0.25")
    assert lenient.returncode == 0 and "No regression: 1 same" in lenient.stdout
    missing = run(tmp_path / "nowhere")
    assert missing.returncode == 2 and "no results folder" in missing.stderr
