import sys

import pytest

from tilewright.runtime.threads import run_shares

from support.oracles import run


def test_an_error_in_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_shares(lambda share: 1 / (share - 1), 2)


def test_every_share_runs_while_python_shuts_down():
    program = (
        "import atexit; from tilewright.runtime.threads import run_shares;"
        "atexit.register(run_shares, print, 3)"
    )
    assert sorted(run(sys.executable, "-c", program).split()) == ["0", "1", "2"]
