"""Tune a torchvision model's layers, accelerate it, and print PyTorch's time and the new one.

python examples/accelerate.py resnet50 --batch 64 --train
"""

import argparse
import copy
import statistics
import time

import torch
import torchvision

import kernelpipe
import kernelpipe.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "model", nargs="?", default="resnet18", choices=torchvision.models.list_models(), metavar="MODEL"
)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--train", action="store_true", help="time the backward pass too")
parser.add_argument("--config", help="a search other than the default")
parser.add_argument("--results", default="results/accelerate")
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
torch.set_grad_enabled(args.train)
model = torchvision.models.get_model(args.model).to(device).train(args.train)
x = torch.randn(args.batch, 3, args.size, args.size, device=device)


def milliseconds(model: torch.nn.Module, steps: int = 5) -> float:
    started = time.perf_counter()
    for _ in range(steps):
        loss = model(x).square().mean()
        if args.train:
            loss.backward()
    loss.item()  # waits for the device
    return (time.perf_counter() - started) / steps * 1e3


problems = kernelpipe.torch.workload(model, x, backward=args.train)
devices = ["gpu" if device == "cuda" else "cpu"]
lib = kernelpipe.tune(args.config, workloads=problems, devices=devices, results=args.results).library()

accelerated = kernelpipe.torch.accelerate(copy.deepcopy(model), lib)
print(kernelpipe.torch.explain(accelerated, x, backward=args.train))
turns = [(milliseconds(model), milliseconds(accelerated)) for _ in range(8)][1:]  # the first warms them up
before, after = map(statistics.median, zip(*turns, strict=True))
print(f"PyTorch {before:.2f} ms, accelerated {after:.2f} ms")
