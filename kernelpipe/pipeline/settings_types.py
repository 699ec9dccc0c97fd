"""What each stage depends on. A stage reads its record with `job.settings(KIND)`."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from kernelpipe.pipeline.config import Report, Sampling, Search, Select
from kernelpipe.results.tables import Row


class Settings(BaseModel):
    """The content of `RESULTS/settings/STAGE.json`. A stage runs again when it changes."""

    stage: ClassVar[str]

    @classmethod
    def read(cls, results: Path) -> Self:
        return cls.model_validate(json.loads((results / "settings" / f"{cls.stage}.json").read_bytes()))


class ChosenSolver(BaseModel):
    name: str
    folder: str | None  # None for a built-in one
    named: bool = True  # by the config, rather than as one of `all`
    space: dict[str, list[Any]] = {}  # the parameters that the config narrows
    options: list[str] = []
    code: str = ""


class BaselineState(BaseModel):
    named: bool  # by the config, rather than as one of `auto`
    missing: str | None  # how to install it
    version: str | None


class KnownDigest(BaseModel):
    """A digest from a Boda wisdom file, and the `gen_data` that made it."""

    problem: str
    digest: str
    file: str
    mode: int
    vi: float


class DevicesSettings(Settings):
    stage = "devices"
    devices: list[str]


class OpsSettings(Settings):
    stage = "ops"
    problems: list[Row]
    unsupported: list[Row]


class CodegenSettings(Settings):
    stage = "codegen"
    search: Search = Search()
    solvers: list[ChosenSolver]
    baselines: dict[str, BaselineState] = {}
    least_finalists: int = 0  # of each op, for a `select.k` that the default number may not fill


class CompileSettings(Settings):
    stage = "compile"
    timeout_s: float


class RunSettings(Settings):
    stage = "run"
    timing: Sampling
    baselines: str = ""  # a hash of their code and versions
    method: str = ""  # a hash of the code that measures, and of the ops'


class DigestsSettings(Settings):
    stage = "digests"
    known: list[KnownDigest]


class VerifySettings(Settings):
    stage = "verify"
    tolerance: float
    digests: bool


class QualifySettings(Settings):
    stage = "qualify"
    tolerance: float
    shapes: int  # generated ones for each op
    seed: int
    timing: Sampling
    fallbacks: list[str]  # a hash of each one's code


class SelectSettings(Settings, Select, extra="ignore"):
    stage = "select"


class ReportSettings(Settings, Report, extra="ignore"):
    stage = "report"
    config: dict[str, Any] = {}  # the whole of it, for the report to show
