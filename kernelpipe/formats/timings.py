"""What the readers and writers of results share."""

from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from kernelpipe.errors import InputError
from kernelpipe.formats.common import File
from kernelpipe.ops import Problem

LONGEST_TIME = 1e18  # in any unit
Time = Annotated[float, Field(ge=0, le=LONGEST_TIME, allow_inf_nan=False)]
Model = TypeVar("Model", bound=BaseModel)


class Timing(NamedTuple):
    """One variant's outcome on one problem and device."""

    device: str  # empty if the file does not say
    problem: Problem | str  # only a name, if the file does not say what was computed
    solver: str
    params: dict[str, Any]
    seconds: float | None  # set only if the status is ok
    status: str = "ok"
    log: str = ""
    samples: tuple[float, ...] = ()
    variant: str = ""  # empty if it follows from the solver and parameters
    baseline: bool = False
    name: str = ""  # the problem's
    weight: float = 1.0


def read_json(file: File, model: type[Model]) -> Model:
    """Parse and check a JSON file. pydantic's parser limits nesting, and names the line of bad syntax."""
    try:
        return model.model_validate_json(file.text)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"])
        raise InputError(f"{file.path}{where and ', '}{where[1:200]}: {first['msg']}.") from None
