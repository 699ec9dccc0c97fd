"""Decode greedily with GPT-2 and a key-value cache, beside onnxruntime.

    python benchmarks/decoding.py export gpt2.onnx      # needs torch and transformers
    python benchmarks/decoding.py tune gpt2.onnx results
    python benchmarks/decoding.py run gpt2.onnx results/DEVICE/library

`run` fails unless the tokens are onnxruntime's. It prints how a step at a new length compares with the same
step repeated, and how the process's memory grows.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kernelpipe

MODEL, LAYERS, HEADS, WIDTH = "openai-community/gpt2", 12, 12, 64
PROMPT = [464, 3139, 286, 4881, 318, 257, 1748, 326]  # "The capital of France is a city that"
TOKENS = 32
CACHES = [f"{kind}_{layer}" for layer in range(LAYERS) for kind in ("key", "value")]
Arrays = dict[str, np.ndarray]


def export(path: str) -> None:
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)

        def forward(self, ids: Any, mask: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(ids, attention_mask=mask, past_key_values=cache).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    past = [torch.zeros(1, HEADS, 5, WIDTH) for _ in CACHES]
    axes = {"ids": {1: "length"}, "mask": {1: "total"}} | {f"past_{name}": {2: "past"} for name in CACHES}
    torch.onnx.export(
        Step().eval(),
        (torch.tensor([PROMPT[:3]]), torch.ones(1, 8, dtype=torch.int64), *past),
        path,
        input_names=list(axes),
        output_names=["logits", *CACHES],
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )


def tune(path: str, results: str) -> None:
    steps = (len(PROMPT), 0), (1, len(PROMPT) + TOKENS // 2)
    shapes = [
        {"ids": [1, n], "mask": [1, n + past], "past_key_0": [1, HEADS, past, WIDTH]} for n, past in steps
    ]
    kernelpipe.tune(workloads=[{"workload": path, "inputs": each} for each in shapes], results=results)


def decode(step: Callable[[Arrays], Arrays]) -> Iterator[int]:
    tokens, ids = len(PROMPT), PROMPT
    past = {f"past_{name}": np.zeros((1, HEADS, 0, WIDTH), np.float32) for name in CACHES}
    for total in range(tokens, tokens + TOKENS):
        outputs = step({"ids": np.array([ids]), "mask": np.ones((1, total), np.int64), **past})
        ids = [int(outputs["logits"][0, -1].argmax())]
        past = {f"past_{name}": outputs[name] for name in CACHES}
        yield ids[0]


def run(path: str, library: str) -> None:
    import onnxruntime
    import psutil

    session, network = onnxruntime.InferenceSession(path), kernelpipe.load(library).network(path)
    expected = list(decode(lambda x: dict(zip(network.outputs, session.run(None, x), strict=True))))
    ratios, memory = [], []

    def twice(inputs: Arrays) -> Arrays:
        memory.append(psutil.Process().memory_info().rss / 2**20)
        start = time.perf_counter()
        network(inputs)
        middle, outputs = time.perf_counter(), network(inputs)
        ratios.append((middle - start) / (time.perf_counter() - middle))
        return outputs

    if (tokens := list(decode(twice))) != expected:
        sys.exit(f"The tokens are {tokens}, and onnxruntime's are {expected}.")
    cache = len(CACHES) * HEADS * WIDTH * 4 * (TOKENS - 3) / 2**20
    print(f"All {TOKENS} tokens are onnxruntime's.")
    print(f"A step at a new length takes {statistics.median(ratios[2:]):.2f}× a repeated one, as a median.")
    print(
        f"From the third step memory grows by {memory[-1] - memory[2]:.1f} MiB, and the cache by {cache:.1f}."
        " A step has two caches, the one that it reads and the one that it returns."
    )


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"export": export, "tune": tune, "run": run}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
