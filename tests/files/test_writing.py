import errno
import os
import signal
import subprocess
import sys

import pytest

import tilewright as tw
from tilewright.files.writing import replacing

WRITER = """
import os, pathlib, sys
from tilewright.files.writing import replacing
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def old(tmp_path):
    (tmp_path / "m").write_text("before")
    return tmp_path / "m"


def replace(path):
    with replacing(path) as file:
        file.write(b"after")


def assert_untouched(path):
    assert (path.read_text(), [*path.parent.iterdir()]) == ("before", [path])


@pytest.mark.parametrize(
    "draft, number",
    [("named", signal.SIGTERM), ("nameless", signal.SIGTERM), ("nameless", signal.SIGKILL)],
)
def test_a_signal_leaves_no_partial_file(old, draft, number):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux has nameless files")
    line = [sys.executable, "-c", WRITER, old, draft]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        writer.send_signal(number)
        assert writer.wait() == -number
    assert_untouched(old)


def test_a_programs_own_handler_stays(old):
    before = signal.signal(signal.SIGTERM, print)
    try:
        replace(old)
    finally:
        assert signal.signal(signal.SIGTERM, before) is print


def test_a_read_only_file_is_not_replaced(old):
    old.chmod(0o444)
    with pytest.raises(tw.Error, match="read-only"):
        replace(old)
    assert_untouched(old)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_stays_theirs(old, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    os.chown(old, 1234, 5678)
    old.chmod(0o660)
    with monkeypatch.context() as as_a_user, pytest.raises(tw.Error, match="change its owner"):
        as_a_user.setattr(os, "fchown", refuse)
        replace(old)
    assert_untouched(old)
    replace(old)
    new = old.stat()
    assert (old.read_text(), new.st_uid, new.st_gid) == ("after", 1234, 5678)
    assert new.st_mode & 0o777 == 0o660
