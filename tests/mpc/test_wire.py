import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from fedward_core.errors import IntegrityError
from fedward_core.identity import Identity
from fedward_core.mpc.handshake import agree
from fedward_core.mpc.messages import Hello, Query
from fedward_core.mpc.wire import MAX_CONTENT, MAX_FRAME, Channel, LostError, MemoryWire, SocketWire

KEY, ROUTE = bytes(32), (0, 1)
QUERY = Query(model_id="model", images=1)


@pytest.fixture(params=["socket", "memory"])
def wires(request):
    if request.param == "memory":
        far = MemoryWire(near := MemoryWire(patience=30), patience=30)
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            pair = socket.create_connection(listener.getsockname()), listener.accept()[0]
        near, far = (SocketWire(end, patience=30) for end in pair)
    yield near, far
    near.close()
    far.close()


@pytest.mark.parametrize("size", [1, MAX_CONTENT - 1, MAX_CONTENT, MAX_CONTENT + 1, 12 * MAX_CONTENT])
def test_both_ends_can_send_any_size_before_either_reads(wires, size):
    array = np.resize(np.arange(251, dtype=np.uint8), size)
    for wire, route in zip(wires, [(0, 1), (1, 0)], strict=True):
        Channel(wire, KEY, route).send_array(array)
    for wire, route in zip(wires, [(1, 0), (0, 1)], strict=True):
        assert np.array_equal(Channel(wire, KEY, route).receive_array(array.shape, np.uint8), array)


@pytest.mark.parametrize("change", ["flip", "cut", "replay", "drop", "reroute"])
def test_a_changed_stream_is_refused(wires, change):
    near, far = wires
    sender = Channel(near, KEY, (2, 1) if change == "reroute" else ROUTE)
    sender.send(QUERY)
    sender.send(QUERY)
    first, second = (far.receive(sender._route) for _ in range(2))
    changed = {"flip": [first, bytes([second[0] ^ 1]) + second[1:]], "cut": [first[:5]], "drop": [second]}
    frames = {**changed, "replay": [first, first], "reroute": [first]}[change]
    receiver = Channel(far, KEY, ROUTE)
    for frame in frames:
        near.send(ROUTE, frame)
    for _ in frames[1:]:
        assert receiver.receive(Query) == QUERY
    with pytest.raises(IntegrityError):
        receiver.receive(Query)


def test_a_share_of_another_size_is_refused(wires):
    Channel(wires[0], KEY, ROUTE).send_array(np.zeros(5, np.uint32))
    with pytest.raises(IntegrityError, match="wrong size"):
        Channel(wires[1], KEY, ROUTE).receive_array((4,), np.uint32)


@pytest.mark.parametrize("wires", ["socket"], indirect=True)
def test_an_oversized_frame_closes_the_connection_before_it_is_read(wires):
    wires[0]._connection.sendall(struct.pack("!BBI", 0, 1, MAX_FRAME + 1))
    assert wires[1].closed.wait(10)


def test_too_much_unread_closes_the_connection(wires):
    wires[1].max_unread = 100
    wires[0].send(ROUTE, bytes(60))
    with suppress(LostError):
        wires[0].send(ROUTE, bytes(60))
    assert wires[1].closed.wait(10)


def test_a_wait_ends_and_names_who_was_silent(wires):
    with pytest.raises(LostError) as lost:
        wires[0].receive((3, 0), 0.01)
    assert lost.value.silent == 3


def meet(wires, identities, keys, studies=("study", "study")):
    def side(me):
        return agree(
            wires[me], identities[me], me, {1 - me: keys[1 - me]}, Hello(study_id=studies[me], site="s")
        )

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(side, (0, 1)))


def test_each_meeting_has_a_new_key_and_needs_the_right_keys_and_context(wires):
    identities = [Identity.generate(), Identity.generate()]
    keys = [identity.public_key for identity in identities]
    first, second = meet(wires, identities, keys), meet(wires, identities, keys)
    assert first[0] == first[1] != second[0] == second[1]
    with pytest.raises(IntegrityError, match="not from the key"):
        meet(wires, [identities[0], Identity.generate()], keys)
    with pytest.raises(IntegrityError, match="disagree"):
        meet(wires, identities, keys, studies=("one", "another"))
