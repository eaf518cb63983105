import gc
import os
import sys
import sysconfig
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tilewright.cli.main import main

# So that tests find our commands in an environment that was not activated.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]

# Kernels are cached in a folder of this run, which its workers and commands share.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="tilewright-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.tiers"]
collect_ignore = ["conformance"]  # it needs MLIR's tests, so it runs only when it is named

# Imports and IR make millions of objects, and looking for garbage among them took a fifth of a run.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # what was imported stays, so the collector need not visit it again


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `tilewright` in an empty folder, and gives its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tilewright", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
