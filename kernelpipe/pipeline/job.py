"""What a stage receives from its rule."""

import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar, cast

from kernelpipe.device import Device
from kernelpipe.ops import OPS, Problem, problem_from
from kernelpipe.pipeline.settings_types import CodegenSettings, RunSettings, Settings
from kernelpipe.results.store import Store
from kernelpipe.results.tables import Row, VariantRow, read_table
from kernelpipe.solver import Solver, Variant, reads
from kernelpipe.solver.catalog import find_solver, is_builtin, load_solver, solver_name
from kernelpipe.tuning.leaders import representatives

if TYPE_CHECKING:
    from kernelpipe.measure.bench import Bench

PROGRESS_EVERY_S = 1
S = TypeVar("S", bound=Settings)


@dataclass
class Job:
    stage: str
    results: Path
    store_path: Path
    log_file: TextIO
    place: str = ""  # DEVICE, or DEVICE/round-N for a round of the search
    threads: int = 1
    # Takes each message, and whether it is passing: progress, which the next one replaces.
    listener: Callable[[str, bool], None] = lambda message, _: print(message, file=sys.stderr, flush=True)
    _reported: float = field(default_factory=time.monotonic)
    _settings: dict[type, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        reads.keep_in(self.store_path)

    @property
    def folder(self) -> Path:
        """Where this job's tables go."""
        return self.results / self.place

    def settings(self, kind: type[S]) -> S:
        if kind not in self._settings:
            self._settings[kind] = kind.read(self.results)
        return self._settings[kind]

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

    def load_ops(self) -> None:
        """Register the workload's ops that its solvers define."""
        if any(row["op"] not in OPS for row in self.ops):
            for folder in self.users_folders:
                load_solver(folder)

    @cached_property
    def problems(self) -> dict[str, Problem]:
        self.load_ops()
        return {row["problem"]: problem_from(json.loads(row["spec"])) for row in self.ops}

    @cached_property
    def kinds(self) -> list[list[Problem]]:
        """The problems, grouped by op, type and layout. A variant may serve only one such kind."""
        kinds: dict[tuple[Any, ...], list[Problem]] = {}
        for problem in self.problems.values():
            kinds.setdefault((problem.op, *problem.form_values), []).append(problem)
        return list(kinds.values())

    def solver(self, name: str) -> Solver:
        """Return a configured solver, planning for this job's device."""
        if name not in self._solvers:
            self._solvers[name] = load_solver(self._folders[name], self.device)
        return self._solvers[name]

    @cached_property
    def _solvers(self) -> dict[str, Solver]:
        return {solver_name(folder): load_solver(folder, self.device) for folder in self.users_folders}

    @cached_property
    def _folders(self) -> dict[str, Path]:
        entries = self.settings(CodegenSettings).solvers
        folders = [Path(entry.folder or find_solver(entry.name)).absolute() for entry in entries]
        return {solver_name(folder): folder for folder in folders}

    @property
    def users_folders(self) -> list[Path]:
        """The solvers that may define ops, which a worker must know from its start."""
        return [folder for folder in self._folders.values() if not is_builtin(folder)]

    def table(self, name: str, columns: list[str] | None = None) -> list[Row]:
        return read_table(self.folder / f"{name}.parquet", columns)

    def variants(self) -> list[VariantRow]:
        return cast(list[VariantRow], self.table("variants"))

    def earlier_variants(self) -> list[VariantRow]:
        return cast(list[VariantRow], self.earlier("variants"))

    @cached_property
    def round(self) -> int:
        """This job's round, from 1. The one after the search's last is the final."""
        searching = self.place.partition("/round-")[2]
        return int(searching) if searching else self.settings(CodegenSettings).search.rounds + 1

    @property
    def is_final(self) -> bool:
        return "/" not in self.place

    def earlier(self, name: str, columns: list[str] | None = None) -> list[Row]:
        """Return a table of the round before, which holds all rounds up to it."""
        folder = self.results / self.device.slug / f"round-{self.round - 1}"
        return read_table(folder / f"{name}.parquet", columns) if self.round > 1 else []

    @cached_property
    def searched(self) -> set[str]:
        """The problems that the search's rounds run: all, or `search.problems` of each op."""
        limit, chosen = self.settings(CodegenSettings).search.problems, set()
        for op in {problem.op for problem in self.problems.values()}:
            problems = [problem for problem in self.problems.values() if problem.op == op]
            rows = representatives(problems, limit) if limit else problems
            chosen |= {problem.id for problem in rows}
        return chosen

    @property
    def timed(self) -> list[Problem]:
        """The problems that this round runs. The search leaves epilogues out, so it builds a variant once."""
        if self.is_final:
            return list(self.problems.values())
        return list({p.without_epilogue: 0 for p in self.problems.values() if p.id in self.searched})

    def bench(self, baselines: Sequence[str] = ()) -> "Bench":
        from kernelpipe.measure.bench import Bench

        timing = self.settings(RunSettings).timing.on(self.device)
        return Bench(self.device, self.store, timing, self.users_folders, list(set(baselines)))

    def variant(self, row: Mapping[str, Any]) -> Variant:
        """Return the variant of a row of `variants` that is no baseline."""
        only = self.problems[row["only"]] if row["only"] else None
        return Variant(self.solver(row["solver"]), json.loads(row["params"]), tuple(row["options"]), only)

    def log(self, message: str) -> None:
        print(message, file=self.log_file, flush=True)

    def say(self, message: str) -> None:
        """Write a line to the console, and then to the log, whose disk may be full."""
        self.listener(message, False)
        self.log(message)

    def progress(self, done: int, total: int, things: str) -> None:
        if time.monotonic() - self._reported > PROGRESS_EVERY_S:
            self._reported = time.monotonic()
            self.listener(f"{done} of {total} {things}", True)
