"""A results folder in memory, with each problem's best run."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from kernelpipe.errors import InputError
from kernelpipe.files import write_atomically
from kernelpipe.report.text import portable
from kernelpipe.results.tables import SCHEMAS, Row, SelectionSummary, read_arrow, read_provenance

REQUIRED = ("variants", "runs", "verdicts")
OPTIONAL = ("builds", "ceilings", "qualification", "selection", "scores", "dispatch")
# The evidence behind a verdict, which is bulky and which the verdict's reason puts in words.
UNREAD = ("sketch", "keys", "samples", "element", "got", "expected", "wrong", "cause")


@dataclass
class DeviceResults:
    slug: str
    folder: Path
    row: Row  # of `devices`
    ops: dict[str, Row]  # this device's workload, by problem
    tables: dict[str, list[Row]]  # an absent table is empty
    about: dict[str, dict[str, Any]]  # the provenance of each table that exists
    config: dict[str, Any]
    invocation: dict[str, Any]

    @property
    def imported(self) -> bool:
        return any(about.get("imported") for about in self.about.values())

    @cached_property
    def variants(self) -> dict[str, Row]:
        return {row["variant"]: row for row in self.tables["variants"]}

    @cached_property
    def rejected(self) -> dict[str, str]:
        """Why qualification left each variant out."""
        return {r["variant"]: r["reason"] or "" for r in self.tables["qualification"] if not r["qualified"]}

    @cached_property
    def runs(self) -> dict[str, dict[str, Row]]:
        """Each run with its verdict, by problem and variant. A variant found unsound passes nowhere."""
        unsound = {row["variant"]: row["reason"] for row in self.tables["qualification"] if row["unsound"]}
        verdicts = {(row["problem"], row["variant"]): row for row in self.tables["verdicts"]}
        unjudged = {"verdict": "unverified", "reason": "it has no verdict", "flag": None}
        runs: dict[str, dict[str, Row]] = {problem: {} for problem in self.ops}
        for row in self.tables["runs"]:
            if row["problem"] in runs and row["variant"] in self.variants:
                verdict = verdicts.get((row["problem"], row["variant"]), unjudged)
                if row["variant"] in unsound and verdict["verdict"] == "pass":
                    verdict = verdict | {"verdict": "fail", "reason": unsound[row["variant"]]}
                runs[row["problem"]][row["variant"]] = row | verdict
        return runs

    @cached_property
    def usable(self) -> dict[str, dict[str, Row]]:
        """The runs whose times count: those that passed or, from another tool, those that ran."""
        counted = ("pass", "unverified") if self.imported else ("pass",)
        return {
            problem: {
                variant: run
                for variant, run in runs.items()
                if run["verdict"] in counted and run["status"] == "ok" and (run["seconds"] or 0) > 0
            }
            for problem, runs in self.runs.items()
        }

    @cached_property
    def ours(self) -> dict[str, dict[str, Row]]:
        """The usable runs of variants that may win."""
        barred = {*self.rejected, *(variant for variant, row in self.variants.items() if row["baseline"])}
        return {
            problem: {variant: run for variant, run in runs.items() if variant not in barred}
            for problem, runs in self.usable.items()
        }

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The times of `ours`, as a table to group and pivot."""
        rows = [
            (problem, name, self.variants[name]["solver"], bool(self.variants[name]["only"]), run["seconds"])
            for problem, runs in self.ours.items()
            for name, run in runs.items()
        ]
        frame = pd.DataFrame(rows, columns=["problem", "variant", "solver", "specialised", "seconds"])
        return frame.astype({"specialised": bool, "seconds": float})

    @cached_property
    def best(self) -> dict[str, Row]:
        """Each problem's fastest verified run. A variant that was left out counts if no other passed."""
        best = {}
        for problem, runs in self.ours.items():
            left_out = (run for variant, run in self.usable[problem].items() if variant in self.rejected)
            # A time from the search may be the luckiest of many, so one that was taken again comes first.
            if rivals := list(runs.values() or left_out):
                best[problem] = min(rivals, key=lambda run: (not run["final"], run["seconds"]))
        return best

    @cached_property
    def served(self) -> dict[str, Row]:
        """The run that the library picks for each problem. Where there is no library, the best one."""
        if not self.tables["selection"]:
            return self.best
        held = {row["variant"] for row in self.tables["selection"]}
        held |= {name for name, row in self.variants.items() if row["only"]}
        fallbacks = {row["variant"] for row in self.tables["qualification"] if row["fallback"]}
        served = {}
        for problem, runs in self.ours.items():
            if names := runs.keys() & held or runs.keys() & fallbacks:
                served[problem] = min((runs[name] for name in sorted(names)), key=lambda run: run["seconds"])
        return served

    @cached_property
    def labels(self) -> dict[str, str]:
        """A short name for each problem. Those that share a name also get the fields in which they differ."""
        namesakes: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
        for problem, row in self.ops.items():
            namesakes[row["name"] or problem][problem] = json.loads(row["spec"] or "{}")
        labels = {}
        for name, specs in namesakes.items():
            keys = dict.fromkeys(key for spec in specs.values() for key in spec)
            varied = [key for key in keys if len({str(spec.get(key)) for spec in specs.values()}) > 1]
            for problem, spec in specs.items():
                labels[problem] = " ".join([name, *(f"{key}={spec[key]}" for key in varied if key in spec)])
        return labels

    @cached_property
    def baselines(self) -> dict[str, dict[str, Row]]:
        """The usable runs of each baseline, by its name and the problem."""
        names = {variant: row["solver"] for variant, row in self.variants.items() if row["baseline"]}
        found: dict[str, dict[str, Row]] = {name: {} for name in names.values()}
        for problem, runs in self.usable.items():
            for variant in names.keys() & runs.keys():
                found[names[variant]][problem] = runs[variant]
        return found

    @cached_property
    def problems(self) -> dict[str, list[str]]:
        """The workload's problems, by op."""
        by_op = defaultdict(list)
        for problem, row in self.ops.items():
            by_op[row["op"]].append(problem)
        return dict(by_op)

    @property
    def unsolved(self) -> list[str]:
        return [problem for problem in self.ops if problem not in self.best]

    @cached_property
    def cache(self) -> str:
        """The cache's state during timing: warm, cold, or empty if it is not recorded."""
        return " and ".join(sorted({run["cache"] for run in self.tables["runs"] if run["cache"]}))

    def selected(self, op: str) -> list[Row]:
        return sorted((row for row in self.tables["selection"] if row["op"] == op), key=lambda r: r["rank"])

    def about_selection(self, op: str) -> SelectionSummary:
        """Return what `select` recorded for an op: Boda's totals, and any warning."""
        return self.about.get("scores", {}).get("ops", {}).get(op, {})

    def samples(self, runs: list[Row]) -> list[list[float]]:
        """Return these runs' samples. They are most of the table, so they are read only on request."""
        column = read_arrow(self.folder / "runs.parquet", ["samples"])["samples"]
        return [column[run["index"]].as_py() or [] for run in runs]

    def write_settings(self, out: Path) -> None:
        """Write the settings that a report shows, without this machine's paths."""
        for name, settings in {"report": {"config": self.config}, "invocation": self.invocation}.items():
            write_atomically(out / f"{name}.json", json.dumps(portable(settings)).encode())

    def source(self, variant: str) -> str | None:
        path = (self.folder / (self.variants[variant]["source"] or "")).resolve()
        # A table from elsewhere must not get other files of this machine published.
        if not path.is_relative_to(self.folder.resolve()) or not path.is_file():
            return None
        return path.read_text("utf-8", errors="replace")


@dataclass
class Results:
    folder: Path
    ops: dict[str, Row]
    unsupported: list[Row]
    devices: list[DeviceResults]


def load_results(folder: Path) -> Results:
    """Read a results folder, or the slim one inside a published report."""
    if (folder / "data" / "devices.parquet").is_file() and (folder / "index.html").is_file():
        folder = folder / "data"
    if not (folder / "devices.parquet").is_file():
        raise InputError(
            f"{folder} is no results folder: it has no devices.parquet. "
            "Give the folder that a config's `results` names, or a report's folder."
        )
    ops = _ops(folder)
    devices = [_device(folder, row, ops) for row in _rows(folder / "devices.parquet")]
    unsupported = folder / "unsupported.parquet"
    return Results(folder, ops, _rows(unsupported) if unsupported.exists() else [], devices)


def _device(results: Path, row: Row, ops: dict[str, Row]) -> DeviceResults:
    slug = row["device"]
    if Path(slug).name != slug or slug in ("", ".."):
        raise InputError(f"{results / 'devices.parquet'} is damaged: '{slug}' is no folder's name.")
    folder = results / slug
    paths = {name: folder / f"{name}.parquet" for name in REQUIRED + OPTIONAL}
    paths = {name: path for name, path in paths.items() if name in REQUIRED or path.exists()}
    tables = {name: _rows(paths[name]) if name in paths else [] for name in REQUIRED + OPTIONAL}
    for index, run in enumerate(tables["runs"]):
        run["index"] = index
    # A merged folder keeps each device's own workload and settings beside its tables.
    settings = folder / "settings" if (folder / "settings").is_dir() else results / "settings"
    about = {name: read_provenance(path) for name, path in paths.items()}
    config = _settings(settings / "report.json").get("config") or {}
    if "timing" in config:  # which may have left its budget to the device
        config["timing"] |= about["runs"].get("timing") or {}
    return DeviceResults(
        slug=slug,
        folder=folder,
        row=row,
        ops=_ops(folder) if (folder / "ops.parquet").exists() else ops,
        tables=tables,
        about=about,
        config=config,
        invocation=_settings(settings / "invocation.json"),
    )


def _ops(folder: Path) -> dict[str, Row]:
    return {row["problem"]: row for row in _rows(folder / "ops.parquet")}


def _rows(path: Path) -> list[Row]:
    """Return a table's rows. A column that is newer than the file is null."""
    table = read_arrow(path)
    absent = {name: None for name in SCHEMAS[path.stem].names if name not in (*table.column_names, *UNREAD)}
    rows = table.select([name for name in table.column_names if name not in UNREAD]).to_pylist()
    return [row | absent for row in rows] if absent else rows


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged. Delete it and run the pipeline again.") from None
