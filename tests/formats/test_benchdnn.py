import pytest

from kernelpipe.errors import InputError

BASE = {"op": "conv", "n": 2, "c": 4, "h": 8, "w": 8, "k": 6, "r": 3, "s": 3}
PADS = ("pad_top", "pad_bottom", "pad_left", "pad_right")


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("ic4ih8oc6kh3", {}),
        ("g2_mb5_ic4oc6_ih8kh3dh1_nx", {"groups": 2, "n": 5, "dilation_h": 2, "dilation_w": 2}),
        ("ic4ih8oc6oh8kh3", dict.fromkeys(PADS, 1)),
        ("ic4ih8oc6oh4kh3sh2ph1", {"stride_h": 2, "stride_w": 2, "pad_top": 1, "pad_left": 1}),
        ("ic4ih8oc6kh3sh2", {"stride_h": 2, "stride_w": 2, "pad_bottom": -1, "pad_right": -1}),
        ("ic4iw8oc6kw3", {"h": 1, "r": 1}),
        ("ic4ih8iw9oc6kh3kw1", {"w": 9, "s": 1}),
        ("--mb=7 --dt=bf16 --stag=axb ic4ih8oc6kh3", {"n": 7, "dtype": "bfloat16", "layout": "nhwc"}),
        ("--dir=FWD_B --attr-post-ops=relu ic4ih8\\\n  oc6kh3", {"bias": True, "relu": True}),
        ("--mb=7 --dir=BWD_D --reset ic4ih8oc6kh3 # mb9", {}),
    ],
)
def test_convolution_descriptors(spec, text, changes):
    assert spec(text) == BASE | changes


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("3x4:4x5:3x5", {}),
        ("2x7x3x4:2x7x4x5", {"batch": 14}),
        ("2x7x3x4:2x1x4x5", {"batch": 2, "m": 21}),
        ("--wtag=ba 3x4:4x5", {"trans_b": True}),
        ("--stag=acb 2x3x4:2x4x5", {"trans_a": True, "batch": 2}),
    ],
)
def test_matmul_descriptors(spec, text, changes):
    assert spec(text) == {"op": "gemm", "m": 3, "k": 4, "n": 5} | changes


def test_repeat_counts_are_weights(read):
    items = read('ic4ih8oc6kh3n"a b#*4" ic4ih8oc6kh3n"net:conv:2"\n3x4:4x5n"net:QK_matmul:12"').items
    assert [item[1:] for item in items] == [("a b#", 4), ("net:conv:2", 1), ("net:QK_matmul", 12)]


@pytest.mark.parametrize(
    "text",
    [
        "--dir=BWD_D,BWD_WB ic4ih8oc6kh3",
        "--deconv ic4ih8oc6kh3",
        "--pool ic4ih8kh3",
        "ic4id8oc6kd3",
        "--dt=u8:s8:u8 ic4ih8oc6kh3",
        "--attr-post-ops=sum ic4ih8oc6kh3",
        "1x3x4:2x4x5",
    ],
)
def test_other_computations_are_never_read_as_forward_ones(read, text):
    workload = read(text)
    assert workload.unsupported and not workload.items


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ic4ih8oc6kh3kw1", "both iw and kw"),
        ("ic4ih7oc6kh9", "does not fit"),
        ("ic4ih8oc6kh3sh0", "at least 1"),
        ("ic4ih8oc6kh3zz1", "cannot read 'zz1'"),
        ("3x4:5x6", "cannot be multiplied"),
        ("--batch=absent", "'absent'"),
        ("--batch=ops", "include itself"),
    ],
)
def test_a_bad_descriptor_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(f"1x1:1x1\n{text}")


def test_options_carry_into_included_files(read, tmp_path):
    (tmp_path / "shapes").write_text("ic4ih8oc6kh3")
    assert [item.problem.n for item in read("--mb=3,4 --batch=shapes\n--mb= --batch=shapes").items] == [
        3,
        4,
        2,
    ]
