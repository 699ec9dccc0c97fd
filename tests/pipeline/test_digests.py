"""Known-good digests that the config names."""

import pytest

from kernelpipe import Gemm
from kernelpipe.formats import wisdom
from kernelpipe.formats.digest import digest_of, generate

PROBLEM = Gemm(m=24, n=32, k=16)


def write_digest(project, scale, problem=PROBLEM):
    inputs = generate(problem, 5)
    digest = digest_of(problem, scale * inputs["a"][0].astype(float) @ inputs["b"][0])
    (project.folder / "good.wis").write_text(wisdom.write([], {problem: dict([digest])}))


def verdicts(project):
    return [row for row in project.table("verdicts") if row["problem"] == PROBLEM.id]


def test_digest_is_a_further_check_and_a_changed_one_fails_the_run(project):
    before = project.stored()
    write_digest(project, 1)
    project.configure(verify={"digests": ["good.wis"]}).run(project.target("verdicts"))
    assert [row["reason"].endswith("and the digest in good.wis") for row in verdicts(project)] == [True, True]
    assert project.stored() == before

    write_digest(project, 1.001)
    assert "differs from the digest in good.wis" in project.run(status=1)
    assert {row["verdict"] for row in verdicts(project)} == {"fail"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("absent.wis", "no file 'absent.wis'"),
        ("good.wis", "no digest of a problem in the workload"),
        ({"file": "good.wis", "mode": 7}, "mode is 7"),
    ],
)
def test_digest_that_could_check_nothing_stops_the_run(project, entry, message):
    write_digest(project, 1, PROBLEM.replace(k=17))
    output = project.configure(verify={"digests": [entry]}).run(status=2)
    assert message in output and "config.yaml, line" in output
