import os
import subprocess

import pytest


@pytest.fixture(scope="session", autouse=True)
def builds_c(c_tools):
    """Every test here does."""


@pytest.fixture(scope="session")
def call():
    def call(*command, status=0, cwd=None, text=None, **variables):
        """Return what a command prints, once it has ended with this status."""
        variables = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            [*map(str, command)],
            cwd=cwd,
            env=variables,
            input=text,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return call
