"""MIOpenDriver's commands, as people type them and as MIOpen logs them."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelpipe.errors import InputError, NotSupported, excerpt
from kernelpipe.formats import described, layouts
from kernelpipe.formats.calls import ARGUMENTS, Call, Flag, Kind, Words, flag_table, unread, words_of
from kernelpipe.formats.common import File, Outcome, dtype_of, number, row_major, whole
from kernelpipe.formats.described import BACKWARD_DATA, BACKWARD_WEIGHTS, FORWARD
from kernelpipe.ops import Gemm, Pool, Problem, TensorOp, copies
from kernelpipe.ops.training import backward_pass, relu_backward

WORDS = ("miopendriver",)
# Prose about the driver has no flags. An old driver echoes its command after a colon.
MARK = re.compile(
    r"MIOpenDriver(?:\.exe)?[\"']?(?P<echo>:)?\s+"
    r"(?P<name>[\w?]+(?=\s+[-–—]+[A-Za-z_])|(?:conv|gemm|tensorop|pool|softmax|lrn)\w*(?=$|\s.{0,80}\s-\w))"
    rf"(?P<flags>{ARGUMENTS})",
    re.IGNORECASE,
)
_NAMELESS = re.compile(r"MIOpenDriver(\.exe)?\s+-\w+\s+\d|\[LogCmd\w+\]", re.IGNORECASE)
_LOGGED_CONV = re.compile(r"\[LogCmd(Find)?Convolution\]", re.IGNORECASE)
_NAME = re.compile(r"(.+?)(b?fp\d+|b?f\d+|int\d+)?")

Flags = dict[str, str]


def _choice(flags: Flags, name: str, *choices: str) -> str:
    if flags[name] not in choices:
        raise InputError(f"{name} is {excerpt(flags[name])}, but must be one of {', '.join(choices)}.")
    return flags[name]


def _image(flags: Flags) -> dict[str, int]:
    names = {"n": "batchsize", "c": "in_channels", "h": "in_h", "w": "in_w"}
    return {ours: whole(theirs, flags[theirs]) for ours, theirs in names.items()}


def _pair(flags: Flags, name: str) -> list[int]:
    return [whole(f"{name}_{axis}", flags[f"{name}_{axis}"]) for axis in "hw"]


def _pad(flags: Flags, extents: list[int], taps: list[int], strides: list[int]) -> list[int]:
    """Return the padding under `pad_mode`. The driver pads both sides alike."""
    mode = _choice(flags, "pad_mode", "default", "same", "valid")
    if mode == "default" or min(strides) < 1:
        return _pair(flags, "pad")
    axes = zip(extents, taps, strides, strict=True)
    return [max(r - (size % stride or stride), 0) // 2 if mode == "same" else 0 for size, r, stride in axes]


def _conv_layout(flags: Flags, conv: Problem) -> str:
    """A tensor of one channel or one pixel lies alike in both layouts, so either name serves for it."""
    shapes = (conv.tensors()[name].shape for name in "xwy")
    named = [flags[f"{tensor}_layout"] for tensor in ("in", "fil", "out")]
    telling = {name for name, (_, c, h, w) in zip(named, shapes, strict=True) if min(c, h * w) > 1}
    if len(telling) > 1 or {*named} - {"nchw", "nhwc"}:
        raise NotSupported("conv", f"the layouts {', '.join(sorted({*named})).upper()} are not supported")
    return min(telling, default=named[0])


def _conv(flags: Flags, dtype: str) -> Iterator[Outcome]:
    passes = whole("forw", flags["forw"])
    if not 0 <= passes <= 7:
        raise InputError(f"-F is {passes}, but must be from 0 to 7. Forward is 1.")
    if _choice(flags, "mode", "conv", "trans") == "trans":
        raise NotSupported("conv", "its transposed mode is not read")
    if whole("spatial_dim", flags["spatial_dim"]) != 2:
        raise NotSupported("conv", "3-D convolutions are not supported")
    if flags["tensor_vect"] != "0" or flags["vector_length"] != "1":
        raise NotSupported("conv", "vectorised layouts are not supported")
    if any(flags[f"{tensor}_cast_type"] != "-1" for tensor in ("in", "wei", "out")):
        raise NotSupported("conv", "casts of its tensors are not supported")
    image, taps = _image(flags), _pair(flags, "fil")
    stride, dilation = _pair(flags, "conv_stride"), _pair(flags, "dilation")
    pad = _pad(flags, [image["h"], image["w"]], taps, stride)
    if dilation != [1, 1] and taps != [1, 1]:  # the driver heeds pad_mode only for a dense filter
        pad = _pair(flags, "pad")
    fields = {
        **{"k": whole("out_channels", flags["out_channels"]), "r": taps[0], "s": taps[1]},
        **{"pad": pad, "stride": stride, "dilation": dilation, "dtype": dtype},
        "groups": whole("group_count", flags["group_count"]) or 1,
        "tf32": _choice(flags, "math_type", "-1", "0", "1") == "0" and dtype == "float32",
    }
    fields["layout"] = _conv_layout(flags, described.conv(FORWARD, **image, **fields))
    for bit, direction in (1, FORWARD), (2, BACKWARD_DATA), (4, BACKWARD_WEIGHTS):
        if (passes or 7) & bit:
            yield described.conv(direction, **image, **fields, bias=whole("bias", flags["bias"]) != 0)


def _gemm(flags: Flags, dtype: str) -> Iterator[Outcome]:
    names = {"m": "a_h", "n": "b_w", "k": "a_w", "batch": "batch_count", "alpha": "alpha", "beta": "beta"}
    names |= {"trans_a": "transA", "trans_b": "transB"}
    fields: dict[str, Any] = {ours: number(theirs, flags[theirs]) for ours, theirs in names.items()}
    yield Gemm(**row_major(fields) if whole("isColMajor", flags["isColMajor"]) else fields, dtype=dtype)


def _tensor_op(flags: Flags, dtype: str) -> Iterator[Outcome]:
    code = whole("tensor_op", flags["tensor_op"])
    if not 0 <= code <= 5:
        raise InputError(f"-o is {code}, but must be from 0 to 5. Add is 2.")
    if code < 2:
        raise NotSupported("tensorop", "set and scale are not supported")
    names = {"alpha0": "alpha1", "alpha1": "alpha2", "beta": "beta"}
    scalars: dict[str, Any] = {ours: number(theirs, flags[theirs]) for ours, theirs in names.items()}
    shape = tuple(_image(flags).values())
    yield TensorOp(fn=("add", "mul", "min", "max")[code - 2], shape=shape, dtype=dtype, **scalars)


def _pool(flags: Flags, dtype: str) -> Iterator[Outcome]:
    mode = _choice(flags, "mode", "max", "avg", "avg_in")
    if flags["output"]:
        raise NotSupported("pool", "an output with a layout of its own is not supported")
    # Sizes, then strides or a layout. Before --input, the sizes were flags.
    sizes, _, layout = flags["input"].partition(",")
    shape = [whole("input", size) for size in sizes.split("x")] if sizes else [*_image(flags).values()]
    if len(shape) != 4 or flags["spatial_dim"] != "2":
        raise NotSupported("pool", "only 2-D pooling is supported")
    if layout[:1].isdigit():
        strides = [whole("a stride of input", step) for step in layout.split("x")]
        order = layouts.order_of_strides("pool", shape, strides)
    else:
        order = layouts.order_of_tag("pool", layout or "nchw", 4)
    (r, s), stride = _pair(flags, "win"), _pair(flags, "pool_stride")
    window = {"r": r, "s": s, "stride": stride, "pad": _pad(flags, shape[2:], [r, s], stride)}
    fields = Pool.expand(dict(zip("nchw", shape, strict=True)) | window)
    fields["channels_last"] = layouts.has_channels_last("pool", (shape, order))
    yield Pool(fn=mode[:3], count_pad=mode == "avg_in", dtype=dtype, **fields)


def _softmax(flags: Flags, dtype: str) -> Iterator[Outcome]:
    log = _choice(flags, "algorithm", "0", "1", "2") == "2"
    if number("alpha", flags["alpha"]) != 1 or number("beta", flags["beta"]) != 0:
        raise NotSupported("softmax", "alpha and beta are not supported")
    n, c, h, w = _image(flags).values()
    if _choice(flags, "mode", "0", "1") == "0":  # over all of each image
        yield described.softmax([n, c * h * w], 1, dtype, log)
    elif _choice(flags, "layout", "nchw", "nhwc") == "nhwc":
        yield described.softmax([n, h, w, c], 3, dtype, log)
    else:
        yield described.softmax([n, c, h, w], 1, dtype, log)


def _lrn(flags: Flags, dtype: str) -> Iterator[Outcome]:
    # The driver takes the mode's name, and the log has its number.
    across = _choice(flags, "mode", "within", "cross", "0", "1") in ("cross", "1")
    names = {"size": "lrnN", "alpha": "alpha", "beta": "beta", "base": "lrnK"}
    fields = {ours: number(theirs, flags[theirs]) for ours, theirs in names.items()}
    yield described.lrn(across, **_image(flags), **fields, dtype=dtype)


def _activation(flags: Flags, dtype: str) -> Iterator[Outcome]:
    if flags["mode"] != "3":
        raise NotSupported("activ", "of the activations, only ReLU is supported")
    yield copies.bound("max", [*_image(flags).values()], dtype)


class Driver(NamedTuple):
    flags: dict[str, Flag]
    build: Callable[[Flags, str], Iterator[Outcome]]
    # Turns the forward pass into the backward one. Then -F is 1 for the first, 2 for the second, 0 for both.
    backward: Callable[[Any], Problem] | None = None


def _flags(table: str) -> dict[str, Flag]:
    return flag_table(f"i/iter V/verify t/time w/wall ~/gpubuffer_check use_hip_graph {table}")


_IMAGE = "n/batchsize=100 c/in_channels=3 H/in_h=32 W/in_w=32 F/forw=0"
# By the command's name, less its type. A flag with no default here does not change the problem.
DRIVERS = {
    "conv": Driver(
        _flags(
            f"{_IMAGE} k/out_channels=32 y/fil_h=3 x/fil_w=3 p/pad_h=0 q/pad_w=0 u/conv_stride_h=1 "
            "v/conv_stride_w=1 l/dilation_h=1 j/dilation_w=1 g/group_count=1 m/mode=conv z/pad_mode=default "
            "b/bias=0 _/spatial_dim=2 I/in_layout=nchw f/fil_layout=nchw O/out_layout=nchw M/math_type=-1 "
            "Z/tensor_vect=0 L/vector_length=1 U/in_cast_type=-1 T/out_cast_type=-1 R/wei_cast_type=-1 "
            "s/search S/solution P/printconv C/verification_cache o/dump_output d/in_data e/weights "
            "a/in_bias D/dout_data r/pad_val G/gpualloc N/init_output_nan &/tuning_policy Q/use_hip_graph "
            "J/use_hip_graph !/in_d @/fil_d $/pad_d #/conv_stride_d ^/dilation_d %/trans_output_pad_d "
            "Y/trans_output_pad_h X/trans_output_pad_w"
        ),
        _conv,
    ),
    "gemm": Driver(
        _flags(
            "m/a_h=256 k/a_w=256 n/b_w=256 u/transA=0 v/transB=0 C/isColMajor=0 b/batch_count=1 "
            "A/alpha=1 B/beta=0 F/forw p/parallel"
        ),
        _gemm,
    ),
    "tensorop": Driver(
        _flags(f"{_IMAGE} n/batchsize=64 A/alpha1=1 B/alpha2=1 G/beta=0 o/tensor_op=0 v/tensor_val"),
        _tensor_op,
    ),
    "pool": Driver(
        _flags(
            f"{_IMAGE} input O/output spatial_dim=2 y/win_h=3 x/win_w=3 v/pool_stride_h=1 u/pool_stride_w=1 "
            "p/pad_h=0 q/pad_w=0 m/mode=max z/pad_mode=default D/dinput doutput Z/win_d s/pool_stride_d "
            "o/pad_d r/pad_val M/index_position I/index_type P/print j/in_data k/out_data l/dump_root U/mt"
        ),
        _pool,
        backward_pass,
    ),
    "softmax": Driver(
        _flags(f"{_IMAGE} L/layout=nchw A/alpha=1 B/beta=0 a/algorithm=1 m/mode=1"),
        _softmax,
        backward_pass,
    ),
    # The driver's own default mode is `within`. docs/logs.md lists this departure.
    "lrn": Driver(
        _flags(f"{_IMAGE} N/lrnN=5 A/alpha=0.001 B/beta=0.75 K/lrnK=1 m/mode=cross P/printconv"),
        _lrn,
        backward_pass,
    ),
    "activ": Driver(
        _flags(f"{_IMAGE} m/mode=3 A/alpha B/beta G/gamma"),
        _activation,
        lambda relu: relu_backward(relu.shape, relu.dtype),
    ),
}


def _parsed(op: str, words: Words) -> Flags:
    known = DRIVERS[op].flags
    flags = dict(known.values())
    for flag, value in zip(words[::2], [*words[1::2], ""], strict=False):
        if not flag.startswith("-"):
            raise InputError(f"expected a flag, but found {excerpt(flag)}. Every flag takes one value.")
        if not value or value in known:
            raise InputError(f"{excerpt(flag)} has no value. Is the line cut short?")
        if flag not in known:
            raise NotSupported(op, f"the flag {excerpt(flag)} is not known")
        # A pool's -W was its input's width, and is now short for --input.
        flags["input" if op == "pool" and flag == "-W" and "x" in value else known[flag].name] = value.lower()
    return flags


def _outcomes(words: Words) -> Iterator[Outcome]:
    name = _NAME.fullmatch(words[0].lower())
    assert name
    if name[1] not in DRIVERS:
        raise NotSupported(words[0], described.NOT_READ)
    op, driver = name[1], DRIVERS[name[1]]
    flags, dtype = _parsed(op, words[1:]), dtype_of(op, name[2] or "fp32")
    passes = _choice(flags, "forw", "0", "1", "2") if driver.backward else "1"
    problems = list(driver.build(flags, dtype))
    yield from problems if passes != "2" else ()
    yield from map(driver.backward, problems) if driver.backward and passes != "1" else ()


def _calls(text: str) -> Iterator[Call]:
    lower, found = text.lower(), None
    if "miopendriver" not in lower and "[logcmd" not in lower:
        return
    for found in MARK.finditer(text):
        flags = found["flags"]
        # MIOpen logs these after a convolution's sizes. The driver's defaults would stand in for lost ones.
        if _LOGGED_CONV.search(text) and not {"-F", "-t"} & {*words_of(flags)}:
            yield unread("a line of MIOpen's log is cut short")
            continue
        if "[pooling_logging_cmd]" in lower:  # it writes -F 0 for a backward call, and not for both passes
            flags = flags.replace("-F 0", "-F 2")
        kind = Kind.SEARCH if "[logcmdfind" in lower else Kind.ECHO if found["echo"] else Kind.CALL
        yield Call(_outcomes, (found["name"], *words_of(flags)), kind)
    if not found and _NAMELESS.search(text):
        yield unread("a command of MIOpenDriver lacks its op or its flags")


def scanner(_: File) -> Callable[[str], Iterator[Call]]:
    return _calls
