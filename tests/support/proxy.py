"""Debian's tinyproxy on loopback, asking for a password."""

import shutil
from contextlib import contextmanager

import pytest

from fedward_core.processes import free_port, kept, wait_for_port


@contextmanager
def tinyproxy(folder, gateway):
    """Gives the proxy's address, with its login, and its log. It connects only to the gateway's port."""
    if not shutil.which("tinyproxy"):
        pytest.skip("There is no tinyproxy on PATH.")
    port, log = free_port(), folder / "tinyproxy.txt"
    (config := folder / "tinyproxy.conf").write_text(
        f"Port {port}\nListen 127.0.0.1\nBasicAuth north s3cret-word\nConnectPort {gateway.rpartition(':')[2]}\n"
        f'LogLevel Connect\nLogFile "{log}"\nMaxClients 200\n'
    )
    with kept(["tinyproxy", "-d", "-c", config], log=folder / "tinyproxy.out") as process:
        wait_for_port(port, process, log)
        yield f"http://north:s3cret%2Dword@127.0.0.1:{port}", log
