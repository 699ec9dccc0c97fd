import shutil

import pytest
from made_results import HALVES, make_library

import kernelpipe


@pytest.fixture(scope="session")
def made(tmp_path_factory, device, queue):
    """A library whose results and solver folder are gone, and the ids of its variants."""
    place = tmp_path_factory.mktemp("library")
    halves = shutil.copytree(HALVES, place / "gone" / HALVES.name)
    job, ids = make_library(place / "gone" / "results", device, queue, halves)
    shutil.copytree(job.folder / "library", place / "a copy")
    shutil.rmtree(place / "gone")
    return place / "a copy", ids


@pytest.fixture(scope="session")
def lib(made):
    return kernelpipe.load(made[0])


@pytest.fixture
def folder(made, tmp_path):
    """A copy to damage."""
    return shutil.copytree(made[0], tmp_path / "library")
