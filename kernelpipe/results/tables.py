"""The Parquet tables under `results`: their schemas, and reading and writing them."""

import datetime
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from kernelpipe.errors import InputError, refuse_newer
from kernelpipe.files import write_atomically
from kernelpipe.version import __version__

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
Row = dict[str, Any]
TOP_TABLES = ("devices", "ops", "unsupported")  # the others lie in a device's folder

_TEXT, _REAL, _INT, _BOOL = pa.string(), pa.float64(), pa.int64(), pa.bool_()


class VariantRow(TypedDict):
    variant: str
    solver: str
    op: str
    params: str  # JSON
    options: list[str]  # those from the config
    only: str | None  # the one problem that a specialised variant is built for
    round: int
    finalist: bool  # in the pool that runs on every problem, from which the set is selected
    baseline: bool  # a vendor's library: it has no source or build, and is never selected
    error_factor: float
    saving: float
    peak_factor: float
    source: str | None  # a path from the table's folder


class SelectionRow(TypedDict):
    op: str
    rank: int
    variant: str
    score: float | None  # of the set up to this rank. It has none while it leaves problems uncovered
    uncovered: int


class ScoreRow(TypedDict):
    """The best set of one size."""

    op: str
    k: int
    score: float | None
    seconds: float
    uncovered: int
    variants: list[str]


class SelectionSummary(TypedDict, total=False):
    """Boda's two totals for an op, each with the problems that it sums. It is in the metadata of `scores`."""

    best_single: str | None
    best_single_seconds: float | None
    best_single_problems: int
    best_each_seconds: float | None
    best_each_problems: int
    warning: str | None


class DispatchRow(TypedDict):
    op: str
    fitted: int
    held_out: int
    score: float | None  # the predicted variant's speed as a share of the set's best, on held-out shapes
    worst: float | None


def _schema_of(row: type) -> pa.Schema:
    types: dict[Any, pa.DataType] = {str: _TEXT, float: _REAL, int: _INT, bool: _BOOL}
    types |= {kind | None: column for kind, column in types.items()} | {list[str]: pa.list_(_TEXT)}
    return _schema(**{name: types[kind] for name, kind in row.__annotations__.items()})


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


# A file's name, less its ending, is its key here. docs/results.md describes every column.
SCHEMAS = {
    # `info` is the whole Device, as JSON.
    "devices": _schema(device=_TEXT, name=_TEXT, kind=_TEXT, platform=_TEXT, driver=_TEXT, info=_TEXT),
    # `spec` is the JSON that `problem_from` reads. The ops' own fields follow as further columns.
    "ops": _schema(problem=_TEXT, op=_TEXT, name=_TEXT, weight=_REAL, flops=_REAL, bytes=_REAL, spec=_TEXT),
    "unsupported": _schema(place=_TEXT, op=_TEXT, reason=_TEXT, weight=_REAL, network=_TEXT, flops=_REAL),
    "ceilings": _schema(flops_per_second=_REAL, bytes_per_second=_REAL),
    "variants": _schema_of(VariantRow),
    "builds": _schema(
        variant=_TEXT, status=_TEXT, seconds=_REAL, log=_TEXT, registers=_INT, spill_bytes=_INT, key=_TEXT
    ),
    "runs": _schema(
        problem=_TEXT,
        variant=_TEXT,
        status=_TEXT,
        seconds=_REAL,  # the median of the whole plan
        samples=pa.list_(_REAL),
        low=_REAL,  # the median's 95% confidence interval
        high=_REAL,
        prepare_seconds=_REAL,  # the part of `seconds` that depends only on the weights
        scratch_bytes=_INT,  # null for a baseline
        final=_BOOL,  # timed again, interleaved with its rivals
        cache=_TEXT,  # warm or cold
        log=_TEXT,
        reference=_TEXT,  # float64 or device; null if the output was compared with nothing
        error=_REAL,  # the worst element's error as a share of the bound; infinite for NaN
        element=pa.list_(_INT),
        got=_REAL,
        expected=_REAL,
        wrong=_INT,  # elements beyond the bound
        cause=_TEXT,
        sketch=pa.list_(pa.float32()),  # the extreme errors of each stretch of the output
        keys=pa.list_(_TEXT),  # the row's entries in the store
    ),
    # `error` is the worst of a known-good digest's samples, as a share of its bound.
    "digests": _schema(problem=_TEXT, variant=_TEXT, file=_TEXT, error=_REAL),
    "verdicts": _schema(problem=_TEXT, variant=_TEXT, verdict=_TEXT, reason=_TEXT, flag=_TEXT),
    # `shapes` counts the edge shapes checked. An op's fallback has a row even if it is no finalist.
    "qualification": _schema(
        variant=_TEXT,
        op=_TEXT,
        fallback=_BOOL,
        qualified=_BOOL,
        unsound=_BOOL,  # left out for a fault that the workload's own shapes may have too
        shapes=_INT,
        reason=_TEXT,
        build=_TEXT,  # its binary's key in the store
        keys=pa.list_(_TEXT),
    ),
    # The finalists' verified times on generated shapes, for fitting dispatch.
    "survey": _schema(problem=_TEXT, op=_TEXT, spec=_TEXT, variant=_TEXT, seconds=_REAL),
    "selection": _schema_of(SelectionRow),
    "scores": _schema_of(ScoreRow),
    "dispatch": _schema_of(DispatchRow),
}


def peak_factor_of(variant: Mapping[str, Any]) -> float:
    """Return that of a row of `variants`. It is above 1 on tensor cores, and 0.1.0 did not record it."""
    return variant.get("peak_factor") or 1


def write_table(path: Path, rows: Iterable[Mapping[str, Any]], **provenance: Any) -> None:
    """Write rows under the schema that the file's name has. Further keys become further columns."""
    rows, schema = list(rows), SCHEMAS[path.stem]
    names = dict.fromkeys([*schema.names, *(key for row in rows for key in row)])
    types = dict(zip(schema.names, schema.types, strict=True))
    columns = {name: pa.array([row.get(name) for row in rows], types.get(name)) for name in names}
    written = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    about = {"format": FORMAT, "version": __version__, "written": written, **provenance}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={"kernelpipe": json.dumps(about)}), sink, compression="zstd")
    write_atomically(path, sink.getvalue().to_pybytes())


def read_table(path: Path, columns: list[str] | None = None) -> list[Row]:
    return read_arrow(path, columns).to_pylist()


def read_frame(path: Path, columns: list[str] | None = None) -> "pd.DataFrame":
    return read_arrow(path, columns).to_pandas()


def read_arrow(path: Path, columns: list[str] | None = None) -> pa.Table:
    read_provenance(path)
    return pq.ParquetFile(path).read(columns)


def is_our_table(path: Path) -> bool:
    try:
        return b"kernelpipe" in (pq.ParquetFile(path).schema_arrow.metadata or {})
    except (OSError, ValueError):
        return False


def read_provenance(path: Path) -> dict[str, Any]:
    """Return a table's metadata, refusing a file that is not ours or is of a newer format."""
    try:
        about = json.loads((pq.ParquetFile(path).schema_arrow.metadata or {})[b"kernelpipe"])
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Run the pipeline first.") from None
    except (OSError, ValueError, KeyError):
        raise InputError(f"{path} is damaged, or is no kernelpipe table. Delete it and run again.") from None
    refuse_newer(path, about["format"], FORMAT)
    return about


def find_device(devices: list[Row], wanted: str) -> Row:
    """Return the row of `devices` with this folder or name, or else with it as a part of either."""
    found = [row for row in devices if wanted in (row["device"], row["name"])] or [
        row for row in devices if wanted.lower() in f"{row['device']} {row['name']}".lower()
    ]
    if len(found) != 1:
        cause = f"'{wanted}' matches {len(found)} devices" if wanted else "name a device"
        raise InputError(f"{cause}. Choose from: {', '.join(row['device'] for row in found or devices)}.")
    return found[0]
