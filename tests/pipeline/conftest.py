import pytest
from project import Project, gemm, planted


@pytest.fixture(scope="session")
def finished(tmp_path_factory, device):
    """A small project after one run. Tests change copies of it."""
    project = Project.create(
        tmp_path_factory.mktemp("a project's {folder}"),
        workloads=[gemm(24, 32, 16), gemm(8, 48, 20, beta=0.5, name="in place")],
        solvers=[planted("none"), {"name": "solvers/rows", "space": {"GROUP": 16}}],
    )
    project.output = project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "a copy")
