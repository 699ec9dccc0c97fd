"""From a config to each stage's settings: only what that stage depends on, in a form that ignores order."""

import json
from pathlib import Path
from typing import Any

from kernelpipe.baselines import baseline_names, load_baseline
from kernelpipe.errors import InputError, suggest
from kernelpipe.files import digest, relative
from kernelpipe.formats import wisdom
from kernelpipe.formats.common import File
from kernelpipe.formats.digest import GenData, digest_for
from kernelpipe.formats.workloads import find_file, ops_rows, read_workload, unsupported_rows
from kernelpipe.measure.keys import baseline_code, method_code, op_code
from kernelpipe.ops import OPS
from kernelpipe.pipeline.config import Config, DigestEntry, SolverEntry
from kernelpipe.pipeline.config_file import ConfigFiles
from kernelpipe.pipeline.settings_types import (
    BaselineState,
    ChosenSolver,
    CodegenSettings,
    CompileSettings,
    DevicesSettings,
    DigestsSettings,
    KnownDigest,
    OpsSettings,
    QualifySettings,
    ReportSettings,
    RunSettings,
    SelectSettings,
    VerifySettings,
)
from kernelpipe.pipeline.stages import STAGES, module_of
from kernelpipe.solver import Solver
from kernelpipe.solver.catalog import builtin_solvers, fallback_solvers, find_solver, is_builtin, load_solver
from kernelpipe.solver.fingerprint import Name, package_code
from kernelpipe.solver.source import literal, template_hash
from kernelpipe.tuning.budget import FINALISTS


def stage_settings(config: Config, files: ConfigFiles) -> dict[str, dict[str, Any]]:
    """Return each stage's file. Raises InputError, with its place, for a mistake in the config."""
    # Solvers come first, since one may define an op that the workloads use.
    solvers = _solvers(config, files)
    baselines, values = _baselines(config, files), config.model_dump()
    unordered = {key: sorted(values[key], key=_canonical) for key in values if isinstance(values[key], list)}
    fallbacks = [_solver_code(load_solver(folder)) for op in sorted(OPS) for folder in fallback_solvers(op)]
    workload, tolerance, timing = _workload(config, files), config.verify.tolerance, config.timing
    known = _digests(config, files, {row["problem"] for row in workload.problems})
    ops = sorted({row["op"] for row in workload.problems})
    method = digest(method_code(), [op_code(OPS[op]) for op in ops])
    peers = digest([baseline_code(name) for name, state in baselines.items() if not state.missing])
    shapes, seed = config.dispatch.shapes, config.search.seed
    k = config.select.k or 0
    least = 0 if config.search.finalists or k <= min(FINALISTS.values()) else k
    records = (
        DevicesSettings(devices=unordered["devices"]),
        workload,
        CodegenSettings(search=config.search, solvers=solvers, baselines=baselines, least_finalists=least),
        CompileSettings(timeout_s=timing.build_timeout_s),
        RunSettings(timing=timing, baselines=peers, method=method),
        DigestsSettings(known=known),
        VerifySettings(tolerance=tolerance, digests=bool(known)),
        QualifySettings(tolerance=tolerance, shapes=shapes, seed=seed, timing=timing, fallbacks=fallbacks),
        SelectSettings(**values["select"]),
        ReportSettings(**values["report"], config=values | unordered | {"results": None, "store": None}),
    )
    settings = {record.stage: record.model_dump() for record in records}
    return {stage: settings.get(stage, {}) | {"code": _code_of(stage)} for stage in STAGES}


def _workload(config: Config, files: ConfigFiles) -> OpsSettings:
    workloads = []
    for index, entry in enumerate(config.workloads):
        with files.at("workloads", index):
            workloads.append(read_workload(entry, [path.parent for path in files.paths]))
    problems = sorted(ops_rows(workloads), key=lambda row: (row["op"], row["flops"], row["problem"]))
    unsupported = sorted(unsupported_rows(workloads), key=_canonical)
    if not problems:
        reasons = "".join(f"\n  {row['place']}: {row['reason']}" for row in unsupported[:10])
        raise InputError(
            f"{files.place('workloads')}: none of the {len(unsupported)} ops is supported:{reasons}"
        )
    return OpsSettings(problems=problems, unsupported=unsupported)


def _digests(config: Config, files: ConfigFiles, problems: set[str]) -> list[KnownDigest]:
    known = []
    for index, given in enumerate(config.verify.digests):
        entry = DigestEntry(file=given) if isinstance(given, str) else given
        with files.at("verify", "digests", index):
            data = GenData(entry.mode, entry.vi)
            if not (path := find_file(entry.file, [path.parent for path in files.paths])):
                raise InputError(f"there is no file '{entry.file}'. Name a wisdom file of Boda's.")
            stored = wisdom.load(File(path)).digests
            found = {p.id: each for p in stored if p.id in problems and (each := digest_for(p, stored))}
            if not found:
                raise InputError(f"{path} has no digest of a problem in the workload. Add it to 'workloads'.")
        known += [
            KnownDigest(problem=name, digest=each.hex(), file=path.name, mode=data.mode, vi=data.start)
            for name, each in found.items()
        ]
    return sorted(known, key=repr)


def _solvers(config: Config, files: ConfigFiles) -> list[ChosenSolver]:
    chosen: dict[str, ChosenSolver] = {}
    entries = [SolverEntry(name=entry) if isinstance(entry, str) else entry for entry in config.solvers]
    for index, entry in enumerate(entries):
        with files.at("solvers", index):
            if entry.name == "all":
                if entry.space:
                    raise InputError("'all' takes no space. Add an entry for the solver to narrow.")
                continue
            beside = [path.parent / entry.name for path in files.paths if not Path(entry.name).is_dir()]
            found = next((str(path) for path in beside if path.is_dir()), entry.name)
            described = _describe(
                find_solver(entry.name if entry.name in builtin_solvers() else found), entry, True
            )
            if chosen.setdefault(described.name, described) != described:
                raise InputError(
                    f"two entries name a solver '{described.name}'. Merge them, or rename a folder."
                )
    for entry in entries:
        if entry.name == "all":
            chosen = {name: _describe(find_solver(name), entry, False) for name in builtin_solvers()} | chosen
    return [chosen[name] for name in sorted(chosen)]


def _describe(folder: Path, entry: SolverEntry, named: bool) -> ChosenSolver:
    builtin = is_builtin(folder)
    if not builtin and folder.name in (*builtin_solvers(), *baseline_names()):
        raise InputError(f"'{folder.name}' is the name of a built-in solver or baseline. Rename {folder}.")
    solver = load_solver(folder)
    return ChosenSolver(
        name=solver.name,
        folder=None if builtin else str(relative(folder)),  # so that moving the project reruns nothing
        named=named,
        space={name: _narrowed(solver, name, wanted) for name, wanted in entry.space.items()},
        options=[entry.options] if isinstance(entry.options, str) else entry.options,
        code=_solver_code(solver),
    )


def _solver_code(solver: Solver) -> str:
    return digest(solver.code, template_hash(solver))


def _narrowed(solver: Solver, name: str, wanted: Any) -> list[Any]:
    if name not in solver.space:
        hint = suggest(name, solver.space) if solver.space else "It has none."
        raise InputError(f"{solver.name} has no parameter '{name}'. {hint}")
    values, wanted = list(solver.space[name]), wanted if isinstance(wanted, list) else [wanted]
    if not wanted or any(value not in values for value in wanted):
        choices = ", ".join(map(literal, values))
        raise InputError(f"{name} of {solver.name} cannot be {wanted}. Choose from: {choices}.")
    return [value for value in values if value in wanted]


def _baselines(config: Config, files: ConfigFiles) -> dict[str, BaselineState]:
    names = [name.lower() for name in config.baselines]
    for index, name in enumerate(names):
        if name not in ("auto", *baseline_names()):
            hint = suggest(name, ["auto", *baseline_names()])
            raise InputError(f"{files.place('baselines', index)}: '{name}' is no baseline. {hint}")
    states = {}
    for name in baseline_names():
        if name in names or "auto" in names:
            missing = load_baseline(name).missing()
            version = None if missing else load_baseline(name).version()
            states[name] = BaselineState(named=name in names, missing=missing, version=version)
    return states


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _code_of(stage: str) -> str:
    """Return a hash of a stage's code, which Snakemake does not watch."""
    return package_code([Name(module_of(stage))])
