"""Every configuration key, with its default. config/README.md explains them."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from kernelpipe.device import Device
from kernelpipe.measure.settings import Positive, Section, Timing

Count = Annotated[int, Field(ge=1)]

# Where neither a size nor a score is given: the score to reach, and the most that any one problem may lose.
TARGET, LAG = 0.99, 1.05
GPU_BUDGET_S = 0.005  # a GPU's times are steady, and most are far shorter than this


class SolverEntry(Section):
    name: str
    space: dict[str, Any] = {}  # a list narrows a parameter, and one value pins it
    options: list[str] | str = []


def _default_rounds(search: dict[str, Any]) -> int:
    """A third round lets the model learn again, which repays its start-up time only in a long search."""
    budget = search.get("budget")
    is_long = budget > 48 if budget else search.get("fraction") or search.get("seconds")
    return 3 if search.get("strategy") == "model" and is_long else 2


class Search(Section):
    strategy: Literal["neighbours", "random", "model", "exhaustive"] = "model"
    budget: Count | None = None
    fraction: Positive | None = None
    seconds: Annotated[float, Field(gt=0, le=1e9)] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    rounds: Annotated[int, Field(ge=1, le=20)] = Field(default_factory=_default_rounds)
    problems: Count | None = None
    finalists: Count | None = None
    specialize: bool | None = None

    @property
    def is_limited(self) -> bool:
        """Does the config say how far to search? If not, `tuning.budget` does."""
        return bool(self.budget or self.fraction or self.seconds or self.strategy == "exhaustive")

    @field_validator("rounds")
    @classmethod
    def _leave_a_round_after_the_pilot(cls, rounds: int, info: ValidationInfo) -> int:
        if rounds < 2 and info.data.get("seconds"):
            raise PydanticCustomError("too_few", "Input should be at least 2 with search.seconds")
        return rounds


class Sampling(Timing):
    """`timing`, whose budget may be left to the device."""

    budget_s: Positive | None = None  # type: ignore[assignment]

    def on(self, device: Device) -> Timing:
        usual = {"budget_s": GPU_BUDGET_S} if device.kind == "gpu" and not device.host_timed else {}
        return Timing.model_validate(usual | self.model_dump(exclude_none=True))


class DigestEntry(Section):
    """A Boda wisdom file, and the `gen_data` that made its digests."""

    file: str
    mode: int = 5
    vi: Annotated[float, Field(allow_inf_nan=False)] = 0.0


class Verify(Section):
    tolerance: Positive = 1.0
    digests: list[str | DigestEntry] = []

    @field_validator("digests", mode="before")
    @classmethod
    def _take_one_for_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | dict) else given or []


class Select(Section):
    k: Count | None = None
    target: Annotated[float, Field(gt=0, le=1)] | None = None  # a score to reach, with at most k
    method: Literal["best", "onednn"] = "best"
    objective: Literal["geomean", "total"] = "geomean"

    @property
    def goal(self) -> float | None:
        return self.target or (None if self.k else TARGET)

    @property
    def lag(self) -> float:
        return math.inf if self.k or self.target else LAG


class Dispatch(Section):
    shapes: Annotated[int, Field(ge=0, le=100_000)] = 24


class Report(Section):
    title: str = "kernelpipe results"


class Config(Section):
    results: Annotated[str, Field(min_length=1)] = "results"
    store: str | None = None
    devices: Annotated[list[str], Field(min_length=1)] = ["auto"]
    workloads: Annotated[list[str | dict[str, Any]], Field(min_length=1)] = ["resnet50"]
    solvers: Annotated[list[str | SolverEntry], Field(min_length=1)] = ["all"]
    baselines: list[str] = []
    search: Search = Search()
    timing: Sampling = Sampling()
    verify: Verify = Verify()
    select: Select = Select()
    dispatch: Dispatch = Dispatch()
    report: Report = Report()
