"""Results folders with invented times, for testing what reads results."""

import json

import numpy as np

from kernelpipe.ops import Gemm
from kernelpipe.pipeline.config import Config
from kernelpipe.results.tables import write_table

PROBLEMS = [Gemm(m=100 * size, n=100, k=50).id for size in range(1, 2001)]


def write_results(
    folder,
    times,
    *,
    device="card",
    kind="gpu",
    selected=(),
    names=(),
    weights=(),
    spread=0.002,
    config=None,
    changes=None,
    **about,
):
    """Write one device's results. `times` maps a variant to its seconds, status or None on each problem.

    A variant named peer-gemm is a baseline. `changes` maps a problem's place and a variant to other
    values of that run and its verdict.
    """
    rng = np.random.default_rng(0)
    count = len(next(iter(times.values())))
    ops = []
    for place in range(count):
        problem = Gemm(m=100 * (place + 1), n=100, k=50)
        name = names[place] if place < len(names) else f"layer{place}"
        weight = weights[place] if place < len(weights) else 1
        ops.append(
            {
                "problem": problem.id,
                "op": "gemm",
                "name": name,
                "weight": weight,
                "flops": problem.flops,
                "bytes": problem.bytes,
                "spec": json.dumps(problem.spec()),
                **problem.fields(),
            }
        )
    write_table(folder / "ops.parquet", ops)
    row = {
        "device": device,
        "name": f"The {device}",
        "kind": kind,
        "platform": "Some CL",
        "driver": "1.0",
        "info": "{}",
    }
    write_table(folder / "devices.parquet", [row])
    variants, runs, verdicts = [], [], []
    (folder / device / "sources").mkdir(parents=True, exist_ok=True)
    for number, (variant, column) in enumerate(times.items()):
        baseline = variant == "peer-gemm"
        params = {} if baseline else {"TILE": 8 << number % 2, "UNROLL": number // 2 % 3}
        source = None if baseline else f"sources/{variant}.cl"
        variants.append(
            {
                "variant": variant,
                "solver": variant.split("-")[0],
                "op": "gemm",
                "params": json.dumps(params),
                "options": [],
                "round": number // 4,
                "finalist": True,
                "baseline": baseline,
                "error_factor": 1,
                "saving": 1,
                "source": source,
            }
        )
        if source:
            (folder / device / source).write_text(
                f"// {variant}\nkernel void f(void) {{ /* </script> */ }}\n"
            )
        for place, time in enumerate(column):
            if time is None:
                continue
            pair = {"problem": PROBLEMS[place], "variant": variant}
            run = pair | {"status": time, "cache": "warm"}
            verdict = pair | {"verdict": "fail", "reason": f"it ended with {time}", "flag": None}
            if not isinstance(time, str):
                half = spread * np.abs(rng.standard_normal(4))
                samples = sorted(time * np.exp([*-half, 0, *half]))
                run |= {
                    "status": "ok",
                    "seconds": time,
                    "samples": samples,
                    "low": samples[1],
                    "high": samples[-2],
                    "final": True,
                    "error": 0.1,
                    "reference": "float64",
                }
                verdict |= {"verdict": "pass", "reason": None}
            for key, value in (changes or {}).get((place, variant), {}).items():
                (verdict if key in verdict else run)[key] = value
            runs.append(run)
            verdicts.append(verdict)
    selection = [
        {"op": "gemm", "rank": rank, "variant": v, "score": 0.9} for rank, v in enumerate(selected, 1)
    ]
    for name, rows in {
        "variants": variants,
        "runs": runs,
        "verdicts": verdicts,
        "selection": selection,
    }.items():
        write_table(folder / device / f"{name}.parquet", rows, **about)
    (folder / "settings").mkdir(exist_ok=True)
    settings = {
        "title": "A title",
        "config": Config(**{"timing": {"budget_s": 0.05}} | (config or {})).model_dump(),
    }
    (folder / "settings" / "report.json").write_text(json.dumps(settings))
    return folder
