import os
import subprocess
import sys
import time

import psutil
import pytest

from fedward_core.errors import IntegrityError
from fedward_core.files import append_line, whole_lines, write_atomically
from fedward_core.folders import RunFolder, SimulationFolder
from fedward_core.identity import Identity
from fedward_core.state import StudyState
from fedward_core.store import Store


def test_failure_during_a_save_keeps_the_old_file(tmp_path, monkeypatch):
    write_atomically(tmp_path / "model", b"old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "model", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_log_goes_on_after_a_line_that_was_cut_short(tmp_path):
    (tmp_path / "log").write_bytes(b"one\ntw")
    assert whole_lines(tmp_path / "log") == [b"one"]
    append_line(tmp_path / "log", "three")
    assert whole_lines(tmp_path / "log") == [b"one", b"three"]


def test_store_notices_altered_bytes(tmp_path):
    store = Store(tmp_path)
    digest = store.put(b"model")
    store.path(digest).write_bytes(b"mode1")
    with pytest.raises(IntegrityError, match="altered"):
        store.get(digest)


def test_sealed_message_opens_only_for_its_reader_and_from_its_author(tmp_path):
    author, reader, other = (Identity.generate() for _ in range(3))
    reader.save(tmp_path / "keys")
    sealed = author.seal(b"group key", to=reader.public_key)
    assert Identity.load(tmp_path / "keys").unseal(sealed, sender=author.public_key) == b"group key"
    assert (tmp_path / "keys").stat().st_mode & 0o077 == 0
    for opener, sender in ((other, author), (reader, other)):
        with pytest.raises(IntegrityError):
            opener.unseal(sealed, sender=sender.public_key)


OWNER = """
import sys, time, pathlib
from fedward_core.processes import kept
with kept(["sh", "-c", "setsid sh -c '(sleep 60 & echo $!); sleep 60'; sleep 60"], log=pathlib.Path(sys.argv[1])):
    time.sleep(60)
"""


def test_orphan_in_another_session_ends_when_the_owner_is_killed_outright(tmp_path):
    log, deadline = tmp_path / "log", time.monotonic() + 30
    with subprocess.Popen([sys.executable, "-c", OWNER, log]) as owner:
        while not whole_lines(log) and time.monotonic() < deadline:
            time.sleep(0.05)
        orphan = psutil.Process(int(whole_lines(log)[0]))
        owner.kill()
    try:
        while orphan.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    except psutil.NoSuchProcess:
        assert not orphan.is_running()


@pytest.mark.parametrize(
    "read",
    [
        lambda folder: whole_lines(folder / "log"),
        lambda folder: Store(folder).get("00"),
        lambda folder: RunFolder(folder).exists(),
        SimulationFolder.is_at,
        StudyState.load,
    ],
)
def test_a_folder_that_cannot_be_entered_is_not_taken_for_an_empty_one(tmp_path, read):
    (tmp_path / "loop").symlink_to("loop")  # Unlike a lack of permission, this stops root too.
    with pytest.raises(OSError, match="symbolic links"):
        read(tmp_path / "loop")
