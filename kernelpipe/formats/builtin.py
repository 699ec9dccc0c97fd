"""The built-in workloads: each network's convolutions and matrix products, for a batch size."""

from collections.abc import Callable, Iterator

from kernelpipe.formats.builtin_tensor_ops import tensor_ops, tensor_ops_small
from kernelpipe.formats.common import Item
from kernelpipe.ops import Conv, Gemm

Layers = Iterator[Item]


def _conv(name: str, n: int, c: int, side: int, k: int, r: int, repeats: int = 1, **options: int) -> Item:
    fields = {"n": n, "c": c, "h": side, "w": side, "k": k, "r": r, "s": r, "pad": r // 2} | options
    return Item(Conv(**Conv.expand(fields)), name, repeats)


def _dense(name: str, rows: int, inputs: int, outputs: int, repeats: int = 1) -> Item:
    # Frameworks store a dense layer's weights as outputs × inputs.
    return Item(Gemm(m=rows, n=outputs, k=inputs, trans_b=True), name, repeats)


def resnet50(n: int) -> Layers:
    """He et al. 2015: a stage halves the image in its first 1×1 convolutions."""
    yield _conv("conv1", n, 3, 224, 64, 7, stride=2)
    c, side = 64, 56
    for stage, width, blocks, stride in (2, 64, 3, 1), (3, 128, 4, 2), (4, 256, 6, 2), (5, 512, 3, 2):
        yield _conv(f"res{stage}_shortcut", n, c, side, 4 * width, 1, stride=stride)
        yield _conv(f"res{stage}_entry", n, c, side, width, 1, stride=stride)
        c, side = 4 * width, side // stride
        yield _conv(f"res{stage}_3x3", n, width, side, width, 3, blocks)
        yield _conv(f"res{stage}_expand", n, width, side, c, 1, blocks)
        yield _conv(f"res{stage}_reduce", n, c, side, width, 1, blocks - 1)
    yield _dense("fc", n, c, 1000)


def alexnet(n: int) -> Layers:
    """Krizhevsky et al. 2012, with its two groups."""
    yield _conv("conv1", n, 3, 227, 96, 11, stride=4, pad=0)
    yield _conv("conv2", n, 96, 27, 256, 5, groups=2)
    yield _conv("conv3", n, 256, 13, 384, 3)
    yield _conv("conv4", n, 384, 13, 384, 3, groups=2)
    yield _conv("conv5", n, 384, 13, 256, 3, groups=2)
    yield _dense("fc6", n, 256 * 6 * 6, 4096)
    yield _dense("fc7", n, 4096, 4096)
    yield _dense("fc8", n, 4096, 1000)


# The image's side, then the filters: 1×1, 3×3's reduction, 3×3, 5×5's reduction, 5×5, the pool's projection.
_INCEPTIONS = {
    "3a": (28, 64, 96, 128, 16, 32, 32),
    "3b": (28, 128, 128, 192, 32, 96, 64),
    "4a": (14, 192, 96, 208, 16, 48, 64),
    "4b": (14, 160, 112, 224, 24, 64, 64),
    "4c": (14, 128, 128, 256, 24, 64, 64),
    "4d": (14, 112, 144, 288, 32, 64, 64),
    "4e": (14, 256, 160, 320, 32, 128, 128),
    "5a": (7, 256, 160, 320, 32, 128, 128),
    "5b": (7, 384, 192, 384, 48, 128, 128),
}


def googlenet(n: int) -> Layers:
    """Szegedy et al. 2014, without the two classifiers that only training uses."""
    yield _conv("conv1", n, 3, 224, 64, 7, stride=2)
    yield _conv("conv2_reduce", n, 64, 56, 64, 1)
    yield _conv("conv2", n, 64, 56, 192, 3)
    c = 192
    for name, (side, ones, to_threes, threes, to_fives, fives, pooled) in _INCEPTIONS.items():
        yield _conv(f"{name}_1x1", n, c, side, ones, 1)
        for r, reduced, k in (3, to_threes, threes), (5, to_fives, fives):
            yield _conv(f"{name}_{r}x{r}_reduce", n, c, side, reduced, 1)
            yield _conv(f"{name}_{r}x{r}", n, reduced, side, k, r)
        yield _conv(f"{name}_pool_proj", n, c, side, pooled, 1)
        c = ones + threes + fives + pooled
    yield _dense("fc", n, c, 1000)


def mobilenet(n: int) -> Layers:
    """Howard et al. 2017, at width 1 and 224×224."""
    yield _conv("conv1", n, 3, 224, 32, 3, stride=2)
    c, side = 32, 112
    blocks = [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]
    for block, (k, stride) in enumerate(blocks, 1):
        yield _conv(f"dw{block:02}", n, c, side, c, 3, stride=stride, groups=c)
        side //= stride
        yield _conv(f"pw{block:02}", n, c, side, k, 1)
        c = k
    yield _dense("fc", n, c, 1000)


def bert(n: int) -> Layers:
    """Devlin et al. 2018: the encoder of BERT-base, on sequences of 128 tokens."""
    layers, heads, hidden, tokens = 12, 12, 768, 128
    head = hidden // heads
    yield _dense("projection", n * tokens, hidden, hidden, 4 * layers)  # query, key, value and output
    yield Item(Gemm(m=tokens, n=tokens, k=head, batch=n * heads, trans_b=True), "scores", layers)
    yield Item(Gemm(m=tokens, n=head, k=tokens, batch=n * heads), "context", layers)
    yield _dense("ffn_up", n * tokens, hidden, 4 * hidden, layers)
    yield _dense("ffn_down", n * tokens, 4 * hidden, hidden, layers)


# Each dense layer of a block: its name, inputs, outputs and repeats.
_BERT_LARGE = [("attention", 1024, 1024, 4), ("ffn_up", 1024, 4096, 1), ("ffn_down", 4096, 1024, 1)]
_LLAMA3_8B = [
    *(("query_output", 4096, 4096, 2), ("key_value", 4096, 1024, 2)),
    *(("gate_up", 4096, 14336, 2), ("down", 14336, 4096, 1)),
]


def projections(n: int) -> Layers:
    """The dense layers of BERT-large (Devlin et al. 2018) and Llama-3-8B (Grattafiori et al. 2024)."""
    for model, blocks, layers in ("bert_large", 24, _BERT_LARGE), ("llama3_8b", 32, _LLAMA3_8B):
        for tokens in 16, 512, 4096:
            for name, inputs, outputs, repeats in layers:
                yield _dense(f"{model}_{name}_{tokens}", n * tokens, inputs, outputs, blocks * repeats)


def square_gemms(n: int) -> Layers:
    for side in 64, 128, 256, 512, 1024, 2048:
        yield Item(Gemm(m=side, n=side, k=side, batch=n), str(side))


BUILT_IN: dict[str, Callable[[int], Layers]] = {
    network.__name__: network
    for network in (
        *(resnet50, alexnet, googlenet, mobilenet, bert),
        *(projections, square_gemms, tensor_ops, tensor_ops_small),
    )
}
