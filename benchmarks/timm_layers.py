"""Draw convolutions from timm's models: a few from one model of each family in turn, at a random batch size.

    python benchmarks/timm_layers.py [SEED] > benchmarks/timm_layers.csv

The kept list is that of seed 0 with timm 1.0.32.
"""

import csv
import itertools
import random
import sys
import warnings

import timm
import torch

from kernelpipe import Problem
from kernelpipe.formats.workloads import read_workload
from kernelpipe.torch import workload

COUNT, LAYERS_OF_A_MODEL, BATCHES = 200, 4, (1, 8, 32, 64)
MOST_PARAMETERS = 1e8  # so that one image is quick to run
MOST_FLOPS, MOST_BYTES = 2e11, 2**29  # of a layer


def convolutions(name: str, batch: int) -> list[Problem]:
    with torch.device("meta"):
        model = timm.create_model(name)
    if sum(each.numel() for each in model.parameters()) > MOST_PARAMETERS:
        return []
    model.to_empty(device="cpu").eval()
    for each in itertools.chain(model.parameters(), model.buffers()):
        each.data.zero_()
    specs = workload(model, torch.zeros(1, *model.default_cfg["input_size"]))
    found = [read_workload(spec).items[0].problem for spec in specs if spec["op"] == "conv"]
    found = [problem.replace(n=problem.n * batch, tf32=False) for problem in found]
    return [problem for problem in found if problem.flops <= MOST_FLOPS and problem.bytes <= MOST_BYTES]


def main(seed: int) -> None:
    rng, drawn = random.Random(seed), {}
    families = [models for name in timm.list_modules() if (models := timm.list_models(module=name))]
    for models in itertools.cycle(rng.sample(families, len(families))):
        name, batch = rng.choice(models), rng.choice(BATCHES)
        try:
            layers = convolutions(name, batch)
        except RuntimeError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            continue
        drawn |= dict.fromkeys(rng.sample(layers, min(LAYERS_OF_A_MODEL, len(layers))), name)
        if len(drawn) >= COUNT:
            break
    rows = [{"name": name} | problem.spec() for problem, name in drawn.items()][:COUNT]
    writer = csv.DictWriter(sys.stdout, [*{key: 0 for row in rows for key in row}], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
