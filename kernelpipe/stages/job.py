"""What a stage receives from its rule."""

import json
import sys
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from kernelpipe.catalog import load_solver
from kernelpipe.device import Device
from kernelpipe.files import KERNELS
from kernelpipe.ops import Problem, problem_from
from kernelpipe.solver import Solver, Variant
from kernelpipe.store import Store
from kernelpipe.tables import Row, read_table

PROGRESS_EVERY_S = 5


@dataclass
class Job:
    stage: str
    results: Path
    store_path: Path
    log_file: TextIO
    place: str = ""  # DEVICE, or DEVICE/round-N for a round of the search
    threads: int = 1
    _reported: float = field(default_factory=time.monotonic)

    @property
    def folder(self) -> Path:
        """Where this job's tables go."""
        return self.results / self.place

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.settings_of(self.stage)

    def settings_of(self, stage: str) -> dict[str, Any]:
        return json.loads((self.results / "settings" / f"{stage}.json").read_bytes())

    @cached_property
    def store(self) -> Store:
        return Store(self.store_path)

    @cached_property
    def device(self) -> Device:
        rows = {row["device"]: row for row in read_table(self.results / "devices.parquet")}
        return Device(**json.loads(rows[self.place.split("/")[0]]["info"]))

    @cached_property
    def ops(self) -> list[Row]:
        return read_table(self.results / "ops.parquet", ["problem", "op", "name", "weight", "flops", "spec"])

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {row["problem"]: problem_from(json.loads(row["spec"])) for row in self.ops}

    @cached_property
    def solvers(self) -> dict[str, Solver]:
        """The configured solvers by name, planning for this job's device."""
        entries = self.settings_of("codegen")["solvers"]
        return {
            e["name"]: load_solver(Path(e["folder"] or KERNELS / e["name"]), self.device) for e in entries
        }

    def table(self, name: str, columns: list[str] | None = None) -> list[Row]:
        return read_table(self.folder / f"{name}.parquet", columns)

    def variant(self, row: Row) -> Variant:
        """Return the variant of a row of `variants` that is no baseline."""
        only = self.problems[row["only"]] if row["only"] else None
        return Variant(self.solvers[row["solver"]], json.loads(row["params"]), tuple(row["options"]), only)

    def log(self, message: str) -> None:
        print(message, file=self.log_file, flush=True)

    def say(self, message: str) -> None:
        """Write a line to the log and to the terminal."""
        self.log(message)
        print(f"{self.stage} {self.place}".strip() + f": {message}", file=sys.stderr, flush=True)

    def progress(self, done: int, total: int, things: str) -> None:
        if time.monotonic() - self._reported > PROGRESS_EVERY_S:
            self._reported = time.monotonic()
            self.say(f"{done} of {total} {things}")
