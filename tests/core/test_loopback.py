"""Another user of the machine can neither call fedward's loopback ports nor listen on them."""

import socket

import httpx
import pytest

from clients.home import Home, Services, SiteSettings
from contracts.embedded import EmbeddedChain
from fedward_core import loopback
from fedward_core.errors import StudyError
from fedward_core.processes import kept, wait_for_port
from tests.support.users import connect_as_another_user, hangs_up, socket_of_another_user

SERVER = "import sys, uvicorn; uvicorn.run(lambda: None, port=int(sys.argv[1]), lifespan='off')"


@pytest.fixture(params=["netlink", "proc"])
def listener(request, monkeypatch):
    if request.param == "proc":
        monkeypatch.setattr(loopback, "_NETLINK_SOCK_DIAG", 99)
    else:
        monkeypatch.delattr(loopback, "_read_socket_table")
    with loopback.own_user_listener() as listener:
        yield listener


def test_a_listener_takes_its_own_user_and_no_other(listener):
    with socket.create_connection(listener.getsockname()) as own, listener.accept()[0] as accepted:
        assert accepted.getpeername() == own.getsockname()
    other = connect_as_another_user(listener.getsockname()[1])
    with pytest.raises(ConnectionAbortedError):
        listener.accept()
    assert hangs_up(other)


def test_a_caller_who_sends_and_closes_at_once_does_not_pass_for_root(listener):
    with connect_as_another_user(listener.getsockname()[1]) as other:
        other.sendall(b"POST")
    with pytest.raises(ConnectionAbortedError):
        listener.accept()


def test_a_guarded_server_serves_its_own_user_on_a_port_that_nobody_can_take(tmp_path):
    def assert_held():
        with socket_of_another_user() as other:
            for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
                other.setsockopt(socket.SOL_SOCKET, option, 1)
            with pytest.raises(OSError, match="in use"):
                other.bind((loopback.HOST, port))

    (script := tmp_path / "server.py").write_text(SERVER)
    with loopback.held_port() as port:
        assert_held()
        with kept([*loopback.guarded(str(script)), str(port)], log=tmp_path / "log") as process:
            wait_for_port(port, process, tmp_path / "log")
            assert hangs_up(connect_as_another_user(port))
            assert not hangs_up(socket.create_connection((loopback.HOST, port)), 0.3)
        assert_held()


def test_the_embedded_chain_hangs_up_on_another_user(tmp_path):
    chain = EmbeddedChain(tmp_path)
    try:
        assert hangs_up(connect_as_another_user(int(chain.start().rpartition(":")[2])))
    finally:
        chain.stop()


def test_beyond_loopback_the_chain_answers_only_at_its_secret_path(tmp_path):
    chain = EmbeddedChain(tmp_path)
    try:
        address, question = chain.start(host="127.0.0.2"), {"method": "eth_chainId", "id": 1}
        with httpx.Client(trust_env=False) as client:
            assert "result" in client.post(address, json=question).json()
            assert client.post(address[:-1], json=question).status_code == 403
    finally:
        chain.stop()


def test_a_killed_sites_ports_are_not_trusted_once_another_user_listens(tmp_path):
    home = Home.create(tmp_path / "home", SiteSettings(name="north", hospital="north"))
    with loopback.own_user_listener() as own:
        port = own.getsockname()[1]
        home.announce(Services(rpc=f"http://127.0.0.1:{port}", dealer_port=0))
        assert home.services.dealer_port == 0
    with socket_of_another_user() as other:
        other.bind((loopback.HOST, port))
        other.listen()
        with pytest.raises(StudyError, match="not running"):
            home.services  # noqa: B018
