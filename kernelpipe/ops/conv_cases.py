"""The edge shapes of a convolution and of its gradients."""

import itertools
from collections.abc import Sequence
from typing import Any

from kernelpipe.ops.problem import problem_from

# Aligned and ragged planes, groups, and sums that are long enough to be split.
_RESIDUAL_EDGES = [
    *((2, 20, 6, 12, 1, 1), (3, 17, 5, 19, 3, 1), (2, 16, 8, 9, 3, 1), (2, 8, 5, 10, 3, 2)),
    *((2, 6, 5, 6, 3, 6), (1, 1100, 2, 5, 1, 1), (3, 530, 1, 7, 1, 1)),
]


def forward(op: str, tiles: Sequence[int]) -> list[Any]:
    sizes = [(1, 1, 1, 1, 1), (1, 3, 13, 11, 5), (3, 17, 7, 5, 19), (2, 32, 8, 8, 32), (1, 131, 3, 4, 3)]
    for tile in tiles:
        sizes += [(1, tile + 1, 1, tile - 1, tile + 1), (1, tile - 1, 1, tile + 1, tile - 1)]
        sizes += [(2, 16, tile + 1, 3, tile), (tile + 1, 16, 1, 2, 4)]
    specs: list[dict[str, Any]] = []
    for size in sizes:
        base = dict(zip("nchwk", size, strict=True))
        specs += [base | {"r": r, "s": r, "pad": r // 2} for r in (1, 3)]
        specs += [base | {"r": 3, "s": 3, "pad": 1, "k": base["c"], "groups": base["c"]}]
    options: list[dict[str, Any]] = [
        *({}, {"bias": True}, {"relu": True}, {"bias": True, "relu": True, "pad": 1}),
        *({"stride": 2}, {"stride": [3, 2], "pad": 2}, {"dilation": [2, 3], "pad": 1}),
        *({"pad_top": 2, "pad_right": 1}, {"pad_bottom": -1, "pad_left": 1}),
    ]
    for c, k, groups in (3, 9, 1), (20, 12, 1), (32, 18, 2), (6, 6, 6), (5, 10, 5):
        for r, s in (1, 1), (3, 3), (5, 2):
            base = {"n": 2, "c": c, "h": 12, "w": 10, "k": k, "r": r, "s": s, "groups": groups}
            specs += [base | option for option in options]
    specs += [{"n": 2, "c": 20, "h": 12, "w": 14, "k": 12, "r": 5, "s": 5} | option for option in options]
    for n, c, h, k in (1, 32, 2, 9), (5, 13, 3, 7), (3, 5471, 3, 5):  # filters that cover the whole input
        specs += [{"n": n, "c": c, "h": h, "w": h, "k": k, "r": h, "s": h, "bias": True, "relu": True}]
    specs += [{"n": 3, "c": 7, "h": 5, "w": 4, "k": 11, "r": 5, "s": 4, "bias": True, "relu": True}]
    for s in 3, 5, 7:  # depthwise, with channels that fill vectors, pairs or neither
        base = {"n": 2, "c": 16, "h": 6, "w": 9, "k": 16, "r": 2, "s": s, "groups": 16, "bias": True}
        specs += [base | {"pad": s // 2}, base | {"stride": 2, "pad_left": 1, "residual": s == 5}]
        specs += [base | {"pad": s // 2, "c": c, "k": c, "groups": c} for c in (3, 6) if s > 3]
    base = {"n": 2, "c": 12, "h": 17, "w": 10, "k": 12, "r": 3, "s": 3, "groups": 12, "stride": 2}
    specs += [base | {"stride": 1, "pad": 1}, base | {"pad": 1, "bias": True, "relu": True}]
    specs += [base | {"residual": True}]
    specs.append({"n": 2, "c": 1, "h": 70, "w": 70, "k": 7, "r": 1, "s": 1})  # y passes a 16-bit index
    for c, k, r, stride in (3, 72, 7, 2), (1, 8, 3, 1), (4, 104, 4, 4):  # first layers
        base = {"n": 2, "c": c, "h": 19, "w": 37, "k": k, "r": r, "s": r, "stride": stride}
        specs += [base, base | {"pad": r // 2, "bias": True, "relu": True}]
        specs += [base | {"dilation": [1, 2], "pad_left": 1, "residual": True}]
    for n, c, h, k, r, groups in _RESIDUAL_EDGES:
        base = {"n": n, "c": c, "h": h, "w": h, "k": k, "r": r, "s": r, "pad": r // 2, "groups": groups}
        specs += [base | {"residual": True, "bias": fused, "relu": fused} for fused in (False, True)]
    return [problem_from({"op": op} | spec) for spec in specs]


def backward(tiles: Sequence[int]) -> list[Any]:
    """Return small problems of both gradients, with phases that have no tap and rows that no filter meets."""
    sizes = [(1, 1, 1, 1, 1), (3, 17, 7, 5, 19), (2, 32, 8, 8, 32), (1, 3, 3, 4, 531), (5, 3, 17, 16, 2)]
    for tile in tiles:
        sizes += [(1, tile + 1, 1, tile - 1, tile - 1), (2, tile - 1, tile + 1, 1, tile + 1)]
    specs: list[dict[str, Any]] = []
    for index, size in enumerate(sizes):
        base = dict(zip("nchwk", size, strict=True)) | {"bias": index % 2 == 0}
        specs += [base | {"r": r, "s": r, "pad": r // 2} for r in (1, 3)]
        specs += [base | {"r": 3, "s": 3, "pad": 1, "k": base["c"], "groups": base["c"]}]
    options: list[dict[str, Any]] = [
        *({}, {"stride": 2, "pad": 1, "bias": True}, {"stride": 2}, {"stride": [3, 2], "pad": [4, 0]}),
        *({"dilation": [2, 3], "pad": 1}, {"stride": [2, 4], "dilation": [3, 2], "pad": 2}),
        {"pad_top": 2, "pad_bottom": -1, "pad_right": 1},
    ]
    layers = (3, 9, 1), (24, 16, 1), (32, 34, 2), (6, 6, 6), (5, 10, 5)
    for index, ((c, k, groups), (r, s)) in enumerate(itertools.product(layers, ((1, 1), (3, 3), (5, 2)))):
        base = {"n": 2, "c": c, "h": 12, "w": 11, "k": k, "r": r, "s": s, "groups": groups}
        specs += [base | option for option in (options if c in (6, 24) else options[index % 2 :: 2])]
    specs += [{"n": 2, "c": 17, "h": 9, "w": 8, "k": 20, "r": 5, "s": 5, "pad": 2}]
    specs += [{"n": 3, "c": 17, "h": 7, "w": 9, "k": 18, "r": 3, "s": 3, "pad": pad} for pad in (0, 1, 2)]
    specs += [{"n": 3, "c": 64, "h": 9, "w": 7, "k": 9, "r": 3, "s": 2} | option for option in options[1::2]]
    directions = "backward_data", "backward_weights"
    return [problem_from({"op": "conv", "direction": each} | spec) for each in directions for spec in specs]
