"""Device binaries: from the store, or compiled by a pool of workers."""

import queue
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from kernelpipe.backends.failure import FATAL, Failure
from kernelpipe.backends.worker import Worker
from kernelpipe.device import Device
from kernelpipe.files import digest
from kernelpipe.measure.lock import compile_lock
from kernelpipe.measure.records import Build, Record
from kernelpipe.measure.session import Session, start_session
from kernelpipe.results.store import Store
from kernelpipe.solver import Solver, Variant
from kernelpipe.solver.source import TextVariant, generate, in_own_terms, places, source_hash

LOG_CHARACTERS = 20_000


def build_key(variant: Variant, device: Device) -> str:
    rewrites = type(variant.solver).rewrite is not Solver.rewrite
    return digest(source_hash(variant), variant.options, device.identity, rewrites and variant.solver.code)


def driver_cache(store: Store) -> dict[str, str]:
    """Return the environment that keeps NVIDIA's machine code beside the store's builds.

    Its binary is PTX. With one cache and one set of options, the worker that times a kernel finds what its
    build assembled. The driver's usual cache could hold a kernel already, and make its build time false.
    """
    return {"CUDA_CACHE_PATH": str(store.driver_cache.absolute()), "CUDA_CACHE_DISABLE": "0"}


def compiling_environment(store: Store) -> dict[str, str]:
    return {"POCL_KERNEL_CACHE": "0"} | driver_cache(store)


def compiler_options(variant: Variant, device: Device) -> list[str]:
    """Return the variant's options, and the one that makes NVIDIA's log tell registers and spills."""
    return [*variant.options, *(["-cl-nv-verbose"] if device.compute_capability else [])]


def is_current(record: Build | Record, timeout: float) -> bool:
    """A stored timeout stands only until the deadline is raised."""
    return record["status"] != "timeout" or record["timeout_s"] >= timeout


def ensure_builds(
    variants: Sequence[Variant],
    device: Device,
    store: Store,
    timeout: float,
    threads: int = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
    on_build: Callable[[Variant, Build], None] = lambda variant, build: None,
) -> list[Build]:
    """Return each variant's build, compiling those that the store lacks."""
    keys = [build_key(variant, device) for variant in variants]
    records = {
        key: build
        for key, variant in zip(keys, variants, strict=True)
        if (entry := store.get("builds", key)) and is_current(build := cast(Build, entry[0]), timeout)
        # A compiler's complaint cites lines, which a comment moves.
        if build["status"] != "build_error" or build.get("text") == as_written(variant)
    }
    missing = {key: variant for key, variant in zip(keys, variants, strict=True) if key not in records}
    known, sharers = len(records), defaultdict(list)
    for key, variant in zip(keys, variants, strict=True):
        sharers[key].append(variant)

    def row(key: str) -> Build:
        columns = "status", "seconds", "log", "registers", "spill_bytes"
        return cast(Build, {name: records[key].get(name) for name in columns} | {"key": key})

    def announce(key: str) -> None:
        for variant in sharers[key]:
            on_build(variant, row(key))

    for key in records:
        announce(key)

    def compile_one(call: Callable[..., Any], key: str) -> None:
        variant, binary, lasting = missing[key], b"", True
        options = compiler_options(variant, device)
        try:
            binary, log, seconds = call(Session.compile, generate(variant), options, variant.solver.folder)
            log = in_own_terms(log, variant)
            record = Build(status="ok", seconds=seconds, log=log[-LOG_CHARACTERS:]) | _resources(log)
        except Failure as failure:
            status = failure.status if failure.status in FATAL else "build_error"
            log = in_own_terms(failure.log[:LOG_CHARACTERS], variant)
            record = {"status": status, "log": log, "timeout_s": timeout}
            record["text"] = as_written(variant)
            lasting = failure.lasting and "No space left on device" not in failure.log
        records[key] = record
        if lasting:
            store.put("builds", key, dict(record), binary)
        progress(len(records) - known, len(missing))
        announce(key)

    if missing:
        folders = list({v.solver.folder for v in missing.values() if not isinstance(v, TextVariant)})
        with compile_lock():
            _in_workers(
                compile_one, compiling_environment(store), list(missing), device, folders, timeout, threads
            )
    return [row(key) for key in keys]


def stepping_aside(solvers: Collection[Solver], device: Device, timeout: float) -> dict[str, str]:
    """Return why each solver that cannot run with the device's driver cannot, by name."""
    asked = {
        solver.name: solver.folder for solver in solvers if type(solver).unavailable is not Solver.unavailable
    }
    reasons = {}

    def ask(call: Callable[..., Any], name: str) -> None:
        try:
            call(Session.require, asked[name])
        except Failure as failure:
            reasons[name] = failure.log

    if asked:
        with compile_lock():
            _in_workers(ask, {}, list(asked), device, list(asked.values()), timeout, threads=1)
    return reasons


def _in_workers(
    task: Callable[[Callable[..., Any], str], None],
    environment: Mapping[str, str],
    keys: list[str],
    device: Device,
    folders: list[Path],
    timeout: float,
    threads: int,
) -> None:
    """Run the task on each key. Each thread has a worker, and replaces it when it is spoiled."""
    waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threads, stopped = min(threads, len(keys)), threading.Event()
    for key in [*keys, *[None] * threads]:
        waiting.put(key)

    def drain() -> None:
        while not stopped.is_set():
            with start_session(device, folders, environment) as worker:

                def call(method: Callable[..., Any], *args: Any, worker: Worker = worker) -> Any:
                    return worker.call(method, *args, timeout=timeout)

                while worker.usable and not stopped.is_set():
                    if (key := waiting.get()) is None:
                        return
                    task(call, key)

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(drain) for _ in range(threads)]:
                future.result()
        finally:
            stopped.set()


def as_written(variant: Variant) -> str:
    """Return a hash of all that a message which cites the variant's lines depends on."""
    return digest(generate(variant), [str(place) for place in places(variant)])


def _resources(log: str) -> Build:
    """Return the most registers of any kernel, and bytes that did not fit in them, where the log tells."""
    patterns = {
        "registers": r"Used (\d+) registers",
        "spill_bytes": r"(\d+) bytes (?:spill stores|stack frame)",
    }
    found = {name: re.findall(pattern, log) for name, pattern in patterns.items()}
    return cast(Build, {name: max(map(int, counts)) for name, counts in found.items() if counts})
