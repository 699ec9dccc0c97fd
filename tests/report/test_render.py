import base64
import csv
import gzip
import io
import json
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up import PROBLEMS, write_results
from markdown_it import MarkdownIt

from kernelpipe.errors import InputError
from kernelpipe.report.render import write_report
from kernelpipe.results.tables import read_table, write_table

HOSTILE = ["<script>alert(1)</script>", "a|b \\| `c`", "$x^{$ & *y* _z_", "=1+1", "[link](x) 層\x01"]


def report(folder, title="A title"):
    out = write_report(folder, title)
    return (out / "summary.txt").read_text("utf-8"), (out / "report.md").read_text("utf-8")


def test_ratios_are_the_peers_time_over_ours_on_shared_problems(tmp_path):
    times = {"a-1": [1e-3, 4e-3, 1e-3], "peer-gemm": [4e-3, 2e-3, "crash"]}
    summary, markdown = report(write_results(tmp_path, times, weights=[3, 1, 1], selected=["a-1"]))
    assert "gemm: 3 of 3 problems verified, total 8.00 ms, best 3.00 GFLOP/s" in summary
    assert "peer's time over ours: 2.00× in total, 1.41× geometric mean; lost 1 of 2" in summary
    assert "selected a-1 (score 90.0%)" in summary and "warm cache" in summary
    assert "whole plan" in markdown and "| crash |" in markdown
    loss = f"| layer1 ({PROBLEMS[1]}) | **0.50×** | 0.50× to 0.50× | **real** | peer | 2.00 ms | 4.00 ms |"
    assert loss in markdown.split("### Losses")[1]


@pytest.mark.parametrize(("ceiling", "warned"), [(5e8, True), (1e9, False)])
def test_report_warns_of_a_ceiling_that_a_kernel_passed(tmp_path, ceiling, warned):
    card = write_results(tmp_path, {"a-1": [1e-3]}) / "card"
    write_table(card / "ceilings.parquet", [{"flops_per_second": ceiling, "bytes_per_second": 1e12}])
    assert ("ran at 2.00× the measured FMA rate" in report(tmp_path)[1]) == warned


def test_noise_makes_no_win_and_no_variant_faster_than_the_best(tmp_path):
    times = {"a-1": [1e-3, 1e-3], "a-2": [5e-4, 5e-4], "peer-gemm": [1.1e-3, 2e-3]}
    changes = {(0, "a-1"): {"high": 1.5e-3}} | {(place, "a-2"): {"final": False} for place in (0, 1)}
    markdown = report(write_results(tmp_path, times, selected=["a-1"], changes=changes))[1]
    noisy, clear = (re.search(rf"\| {ratio}× \(.*?\)", markdown)[0] for ratio in ("1.10", "2.00"))
    assert "within noise" in noisy and "within noise" not in clear
    assert re.search(r"\| a-2 \|.* 2\.00 ms \| 100\.0% \|", markdown)


def test_summary_has_each_winners_parameters_and_each_distinct_failure_once(tmp_path):
    times = {"a-1": [1e-3, 4e-3, 1e-3], "a-2": [2e-3, 2e-3, 2e-3], "a-3": ["crash"] * 3, "a-4": ["crash"] * 3}
    times |= {"b-1": ["crash", 9, 9], "b-2": [9, 9, 9]}
    wrong = "wrong result: {} wrong element{}; element [{}] is 2.5. Agreeing with the reference: {}."
    changes = {
        (0, "b-2"): {"verdict": "fail", "reason": wrong.format(1, "", 7, "a-1")},
        (1, "b-2"): {"verdict": "fail", "reason": wrong.format(20, "s", 3, "a-1, a-2 and 4 more")},
    }
    summary, _ = report(write_results(tmp_path, times, changes=changes, selected=["a-1", "a-2"]))
    assert "a-1 TILE=8 UNROLL=0: 2.00 ms on 2 problems" in summary
    assert "a-2 TILE=16 UNROLL=0: 2.00 ms on layer1" in summary
    assert [line for line in summary.splitlines() if "failed:" in line] == [
        f"  failed: a-3 TILE=8 UNROLL=1 and 1 other variant on {PROBLEMS[0]}: it ended with crash",
        f"  failed: b-1 TILE=8 UNROLL=2 on {PROBLEMS[0]}: it ended with crash",
        f"  failed: b-2 TILE=16 UNROLL=2 on {PROBLEMS[0]}: {wrong.format(1, '', 7, 'a-1')}",
    ]


def test_every_kind_of_doubt_is_named(tmp_path):
    times = {"a-1": [1e-3, "timeout", 1e-3], "edgy-1": [1e-4, None, 1e-4], "b-1": [1e-5, 1e-5, 1e-5]}
    changes = {
        (0, "b-1"): {"verdict": "fail", "reason": "element 7 is 2, not 3"},
        (1, "b-1"): {"verdict": "unverified", "reason": "no reference fits in memory"},
        (2, "b-1"): {"flag": "above the ceiling"},
    }
    write_results(tmp_path, times, changes=changes, selected=["a-1"], skipped={"cublas": "install torch"})
    card = tmp_path / "card"
    write_table(
        card / "qualification.parquet",
        [{"variant": "edgy-1", "qualified": False, "reason": "wrong at 1×1×1"}],
    )
    write_table(
        card / "builds.parquet", [{"variant": "a-1", "status": "ok", "registers": 168, "spill_bytes": 24}]
    )
    write_table(card / "ceilings.parquet", [{"flops_per_second": 4e9, "bytes_per_second": 1e12}])
    write_table(card / "dispatch.parquet", [{"op": "gemm", "fitted": 30, "held_out": 10, "score": 0.971}])
    write_table(
        card / "variants.parquet",
        [row | {"error_factor": 8} for row in read_table(card / "variants.parquet")],
        skipped={"cublas": "install torch"},
    )
    about = {
        "best_single": "a-1",
        "best_single_seconds": 2e-3,
        "best_single_problems": 2,
        "warning": "k is too small.",
    }
    write_table(
        card / "scores.parquet",
        [{"op": "gemm", "k": 1, "score": 0.812, "seconds": 2e-3}],
        ops={"gemm": about},
    )
    write_table(
        tmp_path / "unsupported.parquet",
        [{"place": "net.txt, line 4", "op": "Pooling", "reason": "no such op"}] * 2,
    )
    summary, markdown = report(tmp_path)
    for words in [
        f"no passing variant: layer1 ({PROBLEMS[1]})",
        "Of 8 runs, 2 failed, 1 unverified, 1 flagged. Qualification left out 1 variant.",
        "flagged as doubtful for layer2",
        "Baseline cublas was skipped: install torch",
        "k is too small.",
        "2 unsupported ops left out: 2 Pooling.",
    ]:
        assert words in summary
    for words in [
        "no variant passed on 1 problem: layer1",
        "element 7 is 2, not 3",
        "no reference fits in memory",
        "above the ceiling; error bound ×8",
        "| edgy-1 | wrong at 1×1×1 |",
        "| 168 | 24 |",
        "| 1.00 GFLOP/s |",
        "| 25.0% |",
        "| gemm | 1 | 81.2% | 2.00 ms |",
        "| the best single variant (a-1) | 2.00 ms | **2 of 3** |",
        "| gemm | 30 | 10 | 97.1% |",
        "net.txt, line 4",
    ]:
        assert words in markdown


def test_results_in_which_nothing_passed_or_nothing_ran_render(tmp_path):
    for name, column in {"failed": ["build_error"] * 12, "empty": [None] * 12}.items():
        summary, markdown = report(write_results(tmp_path / name, {"a-1": column}))
        assert "0 of 12 problems verified" in summary and "and 2 more" in summary
        assert markdown.count("no passing variant") == 12


def test_imported_times_count_but_are_never_called_verified(tmp_path):
    changes = {
        (0, "a-1"): {
            "verdict": "unverified",
            "reason": "imported",
            "samples": None,
            "low": None,
            "cache": None,
        }
    }
    summary, markdown = report(write_results(tmp_path, {"a-1": [1e-3]}, changes=changes, imported=True))
    assert "imported and not verified" in summary and "1 of 1 problem timed, total 1.00 ms" in summary
    assert "whole plan" not in markdown
    assert "not verified" in markdown and "Verified" not in markdown and "verified kernel" not in markdown


def test_names_stay_text_in_markdown_figures_and_csv(tmp_path):
    write_results(tmp_path, {"a-1": [1e-3] * len(HOSTILE)}, names=HOSTILE)
    _, markdown = report(tmp_path, HOSTILE[0])
    expected = [name.rstrip("\x01") for name in HOSTILE]
    inlines = [
        t.children for t in MarkdownIt("commonmark").enable("table").parse(markdown) if t.type == "inline"
    ]
    plain = [
        "".join(t.content for t in tokens) for tokens in inlines if all(t.type == "text" for t in tokens)
    ]
    assert plain[0] == HOSTILE[0]
    assert {f"{name} ({problem})" for name, problem in zip(expected, PROBLEMS, strict=False)} <= set(plain)
    assert "$" not in markdown.replace("\\$", "")
    figure = ElementTree.parse(tmp_path / "report/figures/card-layers.svg")
    assert set(expected) <= {node.text for node in figure.findall(".//{*}text")}
    with (tmp_path / "report/data/card/best.csv").open(encoding="utf-8", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == [re.sub("^=", "'=", name) for name in HOSTILE]
    assert [row["name"] for row in read_table(tmp_path / "report/data/ops.parquet")] == HOSTILE


def test_report_is_self_contained_and_holds_no_path_of_the_machine(tmp_path):
    secret = "/home/someone"
    changes = {(1, "a-1"): {"log": f"at {secret}/x.py", "reason": f"{secret}/.cache/k.cl:3: error"}}
    config = {"results": f"{secret}/my results/r", "workloads": [f"{secret}/net.onnx"]}
    times = {"a-1": [1e-3, "crash"], "a-2": [2e-3, 1e-3]}
    write_results(
        tmp_path, times, changes=changes, config=config, selected=["a-1"], names=["/layer1/conv1/Conv"]
    )
    write_table(
        tmp_path / "card/builds.parquet", [{"variant": "a-1", "status": "ok", "log": f"-I{secret}/include"}]
    )
    invocation = {
        "command": f"{secret}/bin/snakemake --configfile {secret}/c.yaml",
        "commit": "abc123",
        "versions": {"numpy": "2.1"},
    }
    (tmp_path / "settings/invocation.json").write_text(json.dumps(invocation))
    _, markdown = report(tmp_path)
    out = tmp_path / "report"
    for words in (
        "\nsnakemake --configfile c.yaml\n",
        "abc123",
        "numpy 2.1",
        "k.cl:3: error",
        "/layer1/conv1/Conv",
    ):
        assert words in markdown
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        content = str(read_table(path)).encode() if path.suffix == ".parquet" else path.read_bytes()
        if path.name == "details.js":
            content = gzip.decompress(base64.b64decode(content.split(b'"')[1]))
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        assert b"someone" not in content and b"my results" not in content and bytes(tmp_path) not in content
    page = (out / "index.html").read_text("utf-8")
    links = re.findall(r"\]\(([^)]+)\)", markdown) + re.findall(r'(?:href|src)="(?!#|data:)([^"]+)"', page)
    assert "sources/card/a-1.cl" in links and all((out / unquote(link)).is_file() for link in links)
    runs = csv.DictReader(io.StringIO(gzip.decompress((out / "data/card/runs.csv.gz").read_bytes()).decode()))
    assert [(run["variant"], run["verdict"]) for run in runs][:2] == [("a-1", "pass"), ("a-1", "fail")]


def test_source_outside_the_results_is_not_published(tmp_path):
    write_results(tmp_path, {"a-1": [1e-3]}, selected=["a-1"])
    (tmp_path / "private.txt").write_text("private")
    path = tmp_path / "card/variants.parquet"
    write_table(path, [row | {"source": "../private.txt"} for row in read_table(path)])
    assert not (write_report(tmp_path, "A title") / "sources").exists()


def test_report_of_a_whole_benchmark_is_small_enough_to_commit(tmp_path):
    rng = np.random.default_rng(0)
    times = {
        f"a-{v}": [t if rng.random() < 0.58 else None for t in rng.uniform(1e-5, 1e-3, 230)]
        for v in range(150)
    }
    write_results(tmp_path, times, selected=list(times)[:16])
    shared = "".join(f"float v{rng.integers(10**9)} = {rng.random()};\n" for _ in range(520))
    for variant in times:
        (tmp_path / f"card/sources/{variant}.cl").write_text(f"#define VARIANT {variant}\n{shared}")
    assert len(shared) > 20_000 and len(read_table(tmp_path / "card/verdicts.parquet")) > 19_500
    assert sum(path.stat().st_size for path in write_report(tmp_path, "A title").rglob("*")) < 2.5e6


def test_folder_without_results_is_refused(tmp_path):
    with pytest.raises(InputError, match="no results folder"):
        write_report(tmp_path, "A title")


@pytest.mark.parametrize("missing", [None, 0.0], ids=["null", "as 0.1.0 wrote it"])
def test_set_that_leaves_problems_out_shows_its_coverage_in_place_of_a_score(tmp_path, missing):
    write_results(tmp_path, {"a-1": [1e-3, 1e-3, None], "b-1": [None, None, 1e-3]}, selected=["a-1", "b-1"])
    first, second = read_table(tmp_path / "card" / "selection.parquet")
    write_table(tmp_path / "card" / "selection.parquet", [first | {"score": missing}, second])
    sizes = [{"op": "gemm", "k": 1, "score": missing, "uncovered": 1, "variants": ["a-1"]}]
    write_table(tmp_path / "card" / "scores.parquet", sizes)
    summary, markdown = report(tmp_path)
    assert markdown.count("covers 2 of 3") == 2 and "score 90.0%" in summary
