import math

import numpy as np
import pytest

from kernelpipe.errors import InputError
from kernelpipe.formats import wisdom
from kernelpipe.formats.common import File
from kernelpipe.formats.digest import Digest, digest_of, generate, positions
from kernelpipe.ops import Gemm

OP = "(type=sgemm,dims_vals=(a=(K=3,M=4),b=(K=3,N=5)))"
RUN = "op_run_t\nocl:X\n0.5\n\n(type=sgemm)"
TEXT = f"op_wisdom_t\n{OP}\nop_tune_wisdom_t\n(MNt=4 4,Kb=8)\n{RUN}\n/op_tune_wisdom_t\n/op_wisdom_t\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "w.wis").write_text(text)
        return wisdom.load(File(tmp_path / "w.wis"))

    return load


def exact(problem, mode):
    inputs = {name: array.astype(np.float64) for name, array in generate(problem, mode).items()}
    if problem.op == "gemm":
        return inputs["a"][0].T @ inputs["b"][0]
    return np.maximum(problem.reference(inputs)[0], 0)


@pytest.mark.parametrize(
    ("name", "mode", "worst"), [("sgemm-gen600", 600, 0), ("sgemm-gen5", 5, 6e-5), ("conv-debug", 5, 4e-6)]
)
def test_float64_matches_bodas_stored_digests(shared_data, name, mode, worst):
    stored = wisdom.load(File(shared_data / "boda" / "wisdom" / f"{name}.wis")).digests
    assert stored
    for problem, digests in stored.items():
        output = exact(problem, mode)
        key, ours = digest_of(problem, output)
        assert digests[key].difference(output) <= worst
        assert (ours.axes, ours.shape, ours.seed) == (
            digests[key].axes,
            digests[key].shape,
            digests[key].seed,
        )
        assert digests[key].difference(output * 1.01) > 2e-3


@pytest.mark.parametrize("name", ["sgemm-gen5", "conv-3x3"])
def test_digest_files_are_written_back_byte_for_byte(shared_data, name):
    file = File(shared_data / "boda" / "wisdom" / f"{name}.wis")
    assert wisdom.write([], wisdom.load(file).digests) == file.text


def test_sample_positions_are_bodas():
    assert positions((2048, 2048), 0x981811BA2479FC8D)[:6] == [(1, 0), (2, 1), (3, 0), (5, 2), (5, 4), (7, 6)]


def test_a_digest_reads_back_and_refuses_nan_and_changes():
    problem = Gemm(m=4, n=5, k=3, trans_a=True)
    output = exact(problem, 5)[None]
    digest = Digest.parse(digest_of(problem, output)[1].hex())
    assert digest.difference(output) == 0
    assert digest.difference(output.ravel()[::-1]) > 0.1
    output[0, 1, 2] = np.nan
    assert digest.difference(output) == math.inf
    for end in range(0, len(digest.hex()), 7):
        with pytest.raises(InputError, match="digest"):
            Digest.parse(digest.hex()[:end])


def test_digests_are_matched_by_op(load):
    problems = [Gemm(m=m, n=5, k=3, trans_a=True) for m in (2, 3)]
    digests = {problem: dict([digest_of(problem, exact(problem, 5))]) for problem in problems}
    assert load(wisdom.write([], dict(reversed(digests.items())))).digests == digests
    other = {problems[0]: dict([digest_of(problems[0], exact(problems[0], 2))])}
    with pytest.raises(InputError, match="another digest"):
        load(wisdom.write([], digests) + wisdom.write([], other))


def test_a_tune_has_one_spelling(load):
    assert load(TEXT).timings == load(TEXT.replace("MNt=4 4,Kb=8", "MNt=4:4,")).timings
    assert load(TEXT).timings[0].params == {"MNt": "4:4"}


def test_a_run_with_an_error_has_no_time(load):
    (timing,) = load(TEXT.replace("\n\n(type=sgemm)", "\ncomp fail")).timings
    assert (timing.seconds, timing.status, timing.log) == (None, "other_error", "comp fail")
    assert load(wisdom.write([timing])).timings == [timing]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "fast", "line 7: the time is 'fast'"),
        ("0.5", "-1", "line 7: the time is -1"),
        ("(type=sgemm)\n", "", "line 9: expected an error or the annotated op"),
        ("/op_wisdom_t\n", "", "line 10: the file ends"),
        ("op_tune_wisdom_t\n(M", "kg\nc\n01\nop_tune_wisdom_t\n(M", "line 5: the digest"),
    ],
)
def test_damaged_wisdom_is_refused_with_its_line(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(TEXT.replace(old, new))
