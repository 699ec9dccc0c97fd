import pytest

from kernelpipe.errors import InputError
from kernelpipe.ops import Lrn, Pool, Softmax, TensorOp

CONV = "./bin/MIOpenDriver conv -n 2 -c 4 -H 8 -W 9 -k 6 -y 3 -x 5 -F 1"
BASE = {"op": "conv", "n": 2, "c": 4, "h": 8, "w": 9, "k": 6, "r": 3, "s": 5}


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("-t 1 -V 0 --in_d 1 --conv_stride_d 0 --trans_output_pad_h 0 2>&1 | tee log", {}),
        ("-p 1 -u 2 -j 2 -g 2", {"pad_top": 1, "pad_bottom": 1, "stride_h": 2, "dilation_w": 2, "groups": 2}),
        ("--pad_w 2 \\\n  --conv_stride_w 3", {"pad_left": 2, "pad_right": 2, "stride_w": 3}),
        ("-z same", {"pad_top": 1, "pad_bottom": 1, "pad_left": 2, "pad_right": 2}),
        ("-p 1 -z valid -b 1", {"bias": True}),
        ("-I NHWC -f NHWC --out_layout NHWC", {"layout": "nhwc"}),
    ],
)
def test_convolution_flags(spec, flags, changes):
    assert spec(f"{CONV} {flags}") == BASE | changes


def test_a_column_major_gemm_keeps_its_memory_layout(spec):
    command = "MIOpenDriver gemmfp16 -m 2 -n 3 -k 4 -u 1 -b 5 -A -0.5"
    common = {"op": "gemm", "dtype": "float16", "k": 4, "batch": 5, "alpha": -0.5}
    assert spec(command) == common | {"m": 2, "n": 3, "trans_a": True}
    assert spec(f"{command} -C 1") == common | {"m": 3, "n": 2, "trans_b": True}


def test_repeats_become_weights_and_other_lines_are_skipped(read):
    logged = f"12:00 MIOpen(HIP): Command [LogCmdConvolution] {CONV}\nMIOpenDriver finished, loss 0.3\n"
    (item,) = read(logged * 3 + f"     10 {CONV}\n# {CONV}").items
    assert item.weight == 13


@pytest.mark.parametrize(
    "line",
    [
        *(f"{CONV} {flags}" for flags in ("-m trans", "--spatial_dim 3", "-I NHWC", "--new 1")),
        CONV.replace("conv", "convint8"),
        "MIOpenDriver bnormfp16 -n 1",
    ],
)
def test_other_computations_are_never_read_as_forward_ones(read, line):
    workload = read(f"{line}\n{line}")
    assert not workload.items
    assert [entry.weight for entry in workload.unsupported] == [2]


@pytest.mark.parametrize(
    ("mask", "passes"), [("", "fdw"), ("-F 0", "fdw"), ("-F 2", "d"), ("-F 5", "fw"), ("-F 6", "dw")]
)
def test_the_mask_chooses_a_convolutions_passes(read, mask, passes):
    specs = {
        "f": {"bias": True},
        "d": {"direction": "backward_data"},
        "w": {"bias": True, "direction": "backward_weights"},
    }
    workload = read(f"{CONV.removesuffix('-F 1')} -b 1 {mask}")
    assert [item.problem.spec() for item in workload.items] == [BASE | specs[each] for each in passes]


@pytest.mark.parametrize(
    ("line", "ops"),
    [
        (
            "MIOpen(HIP): Command [Pooling_logging_cmd] MIOpenDriver pool --input 2x3x8x9 -F 0",
            "pool_backward",
        ),
        ("MIOpenDriver softmax -F 2", "softmax_backward"),
        ("MIOpenDriver lrn -F 0", "lrn lrn_backward"),
        ("MIOpenDriver activ -F 0", "tensor_op elementwise"),
    ],
)
def test_a_layer_gives_the_passes_that_it_names(read, line, ops):
    assert [item.problem.op for item in read(line).items] == ops.split()


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-p", "cut short"), ("-p -q 1", "no value"), ("-n x", "a number"), ("-y 9", "not fit")],
)
def test_a_bad_command_is_refused_with_its_line(read, flags, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(f"{CONV}\n{CONV} {flags}")


def test_a_logged_convolution_that_is_cut_between_flags_is_not_read(read):
    logged = f"MIOpen(HIP): Command [LogCmdConvolution] {CONV}"
    (item,), (cut,) = read(f"{logged}\n{logged.partition(' -k')[0]}\n")
    assert item.weight == 1
    assert cut.op == "unread"
    assert "cut short" in cut.reason


def test_tensorop_reads_its_function_and_scalars(read):
    log = "MIOpenDriver tensoropfp16 -n 8 -o 3 -B 0.5 -G 0.25\nMIOpenDriver tensorop -o 1 -v 2\n"
    (item,), (scale,) = read(log)
    assert item.problem == TensorOp(fn="mul", shape=(8, 3, 32, 32), alpha1=0.5, beta=0.25, dtype="float16")
    assert "scale" in scale.reason


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (f"{CONV} -M 0", {"tf32": True}),
        (f"{CONV} -M 1 -Z 0 -L 1 -N 1 -U -1 -T -1 -R -1 -G 1 -& 3 -# 1 -Q 1 -~ 1 -I 'NCHW'", {}),
        (f"{CONV.replace('conv', 'convfp16')} -M 0", {"dtype": "float16"}),
    ],
)
def test_the_flags_of_the_present_driver(spec, command, changes):
    assert spec(command) == BASE | changes


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (
            "pool --input 2x3x8x9,NCHW -y 2 -x 3 -v 2 -u 1 -q 1 -m avg_in",
            Pool(fn="avg", n=2, c=3, h=8, w=9, r=2, s=3, stride_h=2, pad_left=1, pad_right=1, count_pad=True),
        ),
        ("pool -n 2 -c 3 -H 8 -W 9 -m avg", Pool(fn="avg", n=2, c=3, h=8, w=9, r=3, s=3)),
        ("pool -W 2x3x8x9", Pool(fn="max", n=2, c=3, h=8, w=9, r=3, s=3)),
        ("softmax -n 2 -c 3 -H 4 -W 5 -A 1.000000", Softmax(n=2, c=3, h=4, w=5)),
        ("softmax -n 2 -c 3 -H 4 -W 5 -m 0", Softmax(n=2, c=60)),
        ("softmax -n 2 -c 3 -H 4 -W 5 -L NHWC", Softmax(n=40, c=3)),
        ("lrn -A 0.5 -K 2 -N 3 -m 1 -n 1", Lrn(n=1, c=3, h=32, w=32, size=3, alpha=0.5, base=2)),
        ("activ -n 1 -m 3", TensorOp(fn="max", shape=(3072,), b_shape=(1,))),
    ],
)
def test_other_layers(spec, command, problem):
    assert spec(f"MIOpenDriver {command} -F 1") == problem.spec()


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (f"{CONV} -Z 1 -L 4", "vectorised"),
        (f"{CONV} -U fp8", "casts"),
        ("MIOpenDriver pool --input 2x3x8x9,216x1x27x3 -F 2", "NCHW"),
        ("MIOpenDriver pool --input 2x3x8x9,300x72x9x1 -F 1", "not packed"),
        ("MIOpenDriver pool --input 2x3x4x8x9 -F 1", "2-D"),
        ("MIOpenDriver softmax -B 1 -F 1", "beta"),
        ("MIOpenDriver lrn -m within -F 1", "within each channel"),
        ("MIOpenDriver activ -m 2 -F 1", "only ReLU"),
    ],
)
def test_an_unsupported_op_has_its_true_reason(reason, line, why):
    assert why in reason(line)


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("conv -y 1 -x 1 --in_layout NHWC --out_layout NHWC -F 1", "layout", "nhwc"),
        ("conv -c 1 --out_layout NHWC -F 1", "layout", "nhwc"),
        ("pool --input 2x3x8x9,216x1x27x3 -F 1", "channels_last", True),
        ("softmax -a 2 -F 2", "log", True),
    ],
)
def test_channels_last_and_the_logarithm_are_read(line, field, value, spec):
    assert spec(f"MIOpenDriver {line}")[field] == value
