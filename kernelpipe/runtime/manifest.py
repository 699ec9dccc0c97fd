"""A library's `manifest.json`, and where its other files lie."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from kernelpipe.device import Device
from kernelpipe.errors import InputError, refuse_newer
from kernelpipe.tuning.dispatch import Model

FORMAT = 1
NAME = "manifest.json"
FileName = Annotated[str, Field(pattern=r"^[^/\\\x00]+$")]


class Entry(BaseModel):
    """A variant. Its files are `sources/VARIANT.cl`, `binaries/VARIANT.bin` and `solvers/SOLVER/`."""

    variant: FileName
    solver: FileName
    op: str
    params: dict[str, Any]
    options: list[str]  # all of the compiler's options
    only: str | None = None  # the one problem that a specialised variant is built for
    fallback: bool = False
    binary: str | None = None  # its SHA-256, since a driver may crash on a damaged one
    model: Model | None = None  # a member of the selected set has one


class Pick(BaseModel):
    """A tuned problem, and the verified times of the library's variants on it."""

    spec: dict[str, Any]
    name: str | None = None
    seconds: dict[str, float]
    failed: list[str] = []  # the variants that were tried on it and did not pass


class Manifest(BaseModel):
    format: int
    version: str
    device: Device
    variants: list[Entry]
    problems: dict[str, Pick]


def checksum(binary: bytes) -> str:
    return hashlib.sha256(binary).hexdigest()


def read_manifest(folder: Path) -> Manifest:
    path = folder / NAME
    if not path.is_file():
        inside = sorted(
            found.parent for at in ("library", "*/library") for found in folder.glob(f"{at}/{NAME}")
        )
        hint = f"Did you mean {inside[0]}?" if inside else "Give the folder RESULTS/DEVICE/library of a run."
        raise InputError(f"{folder} is no library: it has no {NAME}. {hint}")
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy the library again.") from None
    if isinstance(data, dict) and isinstance(data.get("format"), int):
        refuse_newer(path, data["format"], FORMAT)
    try:
        return Manifest.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top"
        raise InputError(f"{path} is damaged at {place}: {first['msg']}. Copy the library again.") from None
