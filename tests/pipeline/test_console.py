"""What a run prints, and `kernelpipe.tune`."""

import io
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from project import SNAKEMAKE, SOLVERS, Project, gemm, planted, rules_in

import kernelpipe
from kernelpipe import InputError
from kernelpipe.pipeline import console
from kernelpipe.pipeline.console import Console


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_run_shows_each_stage_and_the_winners_in_plain_lines(finished):
    output = finished.output
    stages = {
        "devices",
        "ops",
        "codegen",
        "compile",
        "run",
        "verify",
        "qualify",
        "select",
        "library",
        "report",
    }
    assert stages <= set(re.findall(r"^(\w+)[:,]", output, re.MULTILINE))
    assert not rules_in(output) and "\x1b" not in output and "\r" not in output
    assert len(output.splitlines()) <= 30
    assert re.search(r"^ +\S+ (GROUP=16|FAULT=none).*: [\d.,]+ [µm]s on ", output, re.MULTILINE)


def test_bare_snakemake_with_nothing_to_do_prints_the_summary(project):
    output = project.call(*SNAKEMAKE, "--configfile", "config.yaml")
    summary = (project.results / "report" / "summary.txt").read_text()
    assert "Nothing to be done" in output and output.endswith(f"{summary}Report: results/report/index.html\n")
    assert len(output.replace(summary, "").splitlines()) <= 5
    # The report is not that of these settings until a run makes it again.
    assert "Report:" not in project.configure(report={"title": "New"}).run(project.target("runs"))


@pytest.mark.slow
def test_default_run_fits_in_40_lines_and_has_a_baseline(tmp_path, device):
    project = Project(tmp_path)
    output = project.call(*SNAKEMAKE, "--config", "devices=[cpu]")
    assert len(output.splitlines()) <= 40 and "openblas's time over ours" in output
    assert "vs openblas" in (project.results / "report" / "report.md").read_text()


def test_failure_says_once_and_whole_to_suspect_the_reference(project):
    shutil.copytree(SOLVERS / "doubling", project.folder / "doubling")
    workloads = [{"op": "twice", "n": 256}, {"op": "twice", "n": 512}]
    output = project.configure(solvers=["doubling"], workloads=workloads).run(status=1)
    assert output.count("against the reference: suspect it too.") == 1
    assert "no variant is verified for" in output and "Error in rule" not in output


def test_problem_that_no_tried_variant_accepts_fails_with_what_to_change(project):
    keys = {"solvers": ["gemm_skinny"], "search": {"budget": 1}}
    output = project.configure(workloads=[gemm(1, 32, 32), gemm(96, 96, 32)], **keys).run(status=1)
    assert output.count("no variant that was tried accepts it: add a solver, or raise") == 1


def test_terminal_rewrites_one_line_of_progress_and_leaves_none(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = Console(terminal := Terminal())
    screen.begin("run")
    screen.tell("run", "1 of 2 problems timed", True)
    assert terminal.getvalue().endswith("\r\x1b[Krun: 1 of 2 problems timed ...")
    screen.tell("run", "2 ok", False)
    screen.end("run", "run")
    assert [line.split("\x1b[K")[-1] for line in terminal.getvalue().split("\n")] == ["run: 2 ok", ""]


def test_log_gets_progress_ever_more_rarely(monkeypatch):
    monkeypatch.setattr(console.time, "monotonic", lambda: now)
    now = 0
    screen = Console(log := io.StringIO())
    screen.begin("run")
    for now in range(600):
        screen.tell("run", str(now), True)
    assert log.getvalue().split()[1::2] == ["31", "92", "213", "454"]


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project


def test_tune_takes_keys_and_returns_tables_a_library_and_the_report(inside, queue, capsys):
    keys = inside.config | {"solvers": (planted("none"),), "results": Path("results")}
    results = kernelpipe.tune(**keys | {"workloads": [kernelpipe.Gemm(m=24, n=32, k=16)]})
    runs = results.table("runs")
    assert runs.columns[0] == "device" and list(runs["problem"]) == ["gemm-m24-n32-k16"]
    assert list(results.table("ops")["m"]) == [24]
    assert (results.library(queue).gemm(np.ones((24, 16), "f4"), np.ones((16, 32), "f4")) == 16).all()
    assert results.report == inside.results / "report" / "index.html" and results.report.is_file()
    assert "1 of 1 problem verified" in capsys.readouterr().err
    with pytest.raises(InputError, match="Did you mean 'runs'"):
        results.table("run")


def test_script_without_a_main_guard_tunes_a_config_with_a_key_changed(project):
    script = (
        'import kernelpipe\nprint("once", kernelpipe.tune("config.yaml", report={"title": "Mine"}).report)\n'
    )
    (project.folder / "script.py").write_text(script)
    assert project.call(sys.executable, "script.py").count("once") == 1
    assert "# Mine" in (project.results / "report" / "report.md").read_text()


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        (
            None,
            {"workload": ["bert"]},
            r"^tune\(\): 'workload' is not a config key. Did you mean 'workloads'",
        ),
        (None, {"workloads": [gemm(0, 1, 1)]}, r"^tune\(\): .*m is 0"),
        (None, {"solvers": [object()]}, "cannot be a config's value"),
        ("absent.yaml", {}, "there is no such config file"),
        ({"workloads": "bert"}, {}, "Give keys by name"),
        ("config.yaml", {"verify": {"tolerance": 1e-6}}, "(?s)no variant is verified for.*wrong result"),
    ],
)
def test_tune_raises_input_errors(inside, config, keys, message):
    with pytest.raises(InputError, match=message):
        kernelpipe.tune(config, **keys)
