import numpy as np
import pytest

from kernelpipe.errors import InputError

CLEAN = "op,name,weight,m,n,k,trans_a,alpha\ngemm,x,1.5,4,5,6,true,0.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.upper().replace("X", "x").replace("TRANS_A", "Trans A"),
        "My layers, from March\n,,,\n" + CLEAN + ",,,\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + CLEAN.splitlines()[0],
        CLEAN + "Total,,1.5,4,5,6,,\n",
        ',"name",weight,m,n,k,trans_a,alpha,notes\n0,"x",1.5,4.0,5,6,1,2.5e-1,"a, b"\n# done\n',
    ],
)
def test_a_spreadsheets_csv_reads_as_the_clean_one(read, text):
    assert read(text) == read(CLEAN)


def test_deepbench_convolutions_give_width_first(spec):
    found = spec("w,h,c,n,k,filter_w,filter_h,pad_w,pad_h,stride_w,stride_h\n20,10,1,4,8,5,3,2,0,3,1")
    sizes = {"n": 4, "c": 1, "h": 10, "w": 20, "k": 8, "r": 3, "s": 5}
    assert found == {"op": "conv", **sizes, "pad_left": 2, "pad_right": 2, "stride_w": 3}


@pytest.mark.parametrize(("a_t", "b_t"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_deepbench_gemms_compute_the_same_memory_as_cublas(read, a_t, b_t):
    m, n, k = 2, 3, 4
    a, b = np.arange(m * k), np.arange(k * n) ** 2
    left = a.reshape((k, m), order="F").T if a_t else a.reshape((m, k), order="F")
    right = b.reshape((n, k), order="F").T if b_t else b.reshape((k, n), order="F")
    problem = read(f"set,m,n,k,a_t,b_t\ntraining,{m},{n},{k},{a_t},{b_t}").items[0].problem
    tensors = problem.tensors()
    ours, _ = problem.reference({"a": b.reshape(tensors["a"].shape), "b": a.reshape(tensors["b"].shape)})
    assert (ours.ravel() == (left @ right).ravel(order="F")).all()


def test_ops_that_we_lack_are_listed(read):
    workload = read("op,weight,n,c,window\ndeconv,2,1,1,\nconv_bwd,1,1,1,\nlstm,1,1,1,3")
    assert [(entry.op, entry.weight) for entry in workload.unsupported] == [
        ("deconv", 2),
        ("conv_bwd", 1),
        ("lstm", 1),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m;n;k\n1.000;2;3", "line 2: m is '1.000', which is ambiguous"),
        ('m,n,k\n"500,000",2,3', "line 2: .*ambiguous"),
        ("m,n,k,alpha\n1,2,3,0,5", "line 2: .*no column name"),
        ("m,n,k,alhpa\n\n1,2,3,2", "line 3: .*Did you mean 'alpha'"),
        ("op,m,n,k\ngemn,1,2,3", "line 2: .*Did you mean 'gemm'"),
        ("title\nm,n,k\n1,2", "line 3: .*needs k"),
        ("m,n,k,a_t,b_t\n1,2,3,1", "line 2: .*b_t"),
        ("m,n,k,M\n1,2,3,4", "line 1: .*two columns"),
        ("m,n,k,weight\n1,2,3,-1", "line 2: weight"),
        ('m,n,k,name\n1,2,3,"open\n4,5,6,x\n', "line 2: .*quote"),
        ("n,c,h,w,k,r,s\n1,1,7,7,1,9,9", "line 2: a 9×9 filter does not fit"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
