import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedward_core import errors
from fedward_core.errors import DataError, IntegrityError, PolicyError, RangeError, UnreachableError
from fedward_core.identity import Identity
from fedward_core.models.classifier import build
from fedward_core.mpc import asking, dealer, structure
from fedward_core.mpc.arithmetic import Shares
from fedward_core.mpc.messages import ASKER, OWNER, Purpose, WantedHospital
from fedward_core.mpc.randomness import Stream
from fedward_core.mpc.session import QueryRequest
from fedward_core.mpc.tracing import calibrate
from fedward_core.mpc.wire import DEALER, Wire
from fedward_core.settings import ModelSettings
from tests.support.mpc import Consortium, looks_uniform

torch.manual_seed(0)
MODULE = nn.Sequential(nn.Linear(20, 200), nn.ReLU(), nn.Linear(200, 3)).requires_grad_(False)
PROGRAM = calibrate(MODULE, (20,))
INPUTS = np.random.default_rng(0).normal(size=(40, 20)).astype(np.float32)
OTHERS = {"south": ["south-1"], "east": ["east-1"], "west": ["west-1"]}


class Owner:
    """An `admit` that keeps what it was asked."""

    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        return PROGRAM

    @property
    def images(self):
        return [request.images for request in self.requests]


def is_right(logits, inputs=INPUTS):
    expected = MODULE(torch.tensor(inputs)).numpy()
    return logits.shape == expected.shape and np.allclose(logits, expected, rtol=0, atol=1e-4)


@pytest.fixture
def batches_of_ten(monkeypatch):
    monkeypatch.setattr(structure, "BATCH_VALUES", 10 * PROGRAM.structure.workload)


@pytest.mark.parametrize("parties", [2, 3, 4, 5])
def test_any_number_of_parties_gives_the_plain_logits(consortium, parties):
    others, owner, holders = dict(list(OTHERS.items())[: parties - 2]), Owner(), Owner()
    consortium.serve("north-2", owner)
    for (site,) in others.values():
        consortium.serve(site, holders)
    first, second = consortium.ask([INPUTS, INPUTS[:1]], others=others)
    assert is_right(first)
    assert is_right(second, INPUTS[:1])
    assert owner.requests == [
        QueryRequest("asker", "north", "model", 40),
        QueryRequest("asker", "north", "model", 1),
    ]
    assert not holders.requests


def test_batches_of_any_size_come_back_whole_and_are_charged_once(consortium, monkeypatch):
    monkeypatch.setattr(structure, "BATCH_VALUES", 300 * PROGRAM.structure.workload)
    consortium.serve("north-1", owner := Owner())
    batches = [np.resize(INPUTS, (size, 20)) for size in (0, 301, 1025)]
    assert all(map(is_right, consortium.ask(batches), batches, strict=True))
    assert owner.images == [0, 301, 1024, 1]


def test_sites_in_the_dealer_s_process_can_do_without_sockets(monkeypatch):
    with closing(Consortium(shortcut=True)) as consortium:
        monkeypatch.setattr(socket, "create_connection", None)
        consortium.serve("north-1", Owner())
        consortium.serve("south-1")
        assert is_right(*consortium.ask([INPUTS], others={"south": ["south-1"]}))


def test_sessions_run_at_once_and_a_site_can_ask_itself(consortium):
    together = threading.Barrier(3, timeout=30)
    consortium.serve("north-1", lambda _: (together.wait(), PROGRAM)[1])
    with ThreadPoolExecutor(3) as pool:
        links = map(consortium.link, ["asker", "south-1", "north-1"])
        assert all(pool.map(lambda link: is_right(*consortium.ask([INPUTS], link)), links))


@pytest.mark.parametrize("kind", [*errors.FedwardError.__subclasses__(), KeyError])
def test_a_refusal_reaches_the_asker_as_its_code_alone(consortium, kind):
    def refuse(request):
        raise kind("patient 12345")

    consortium.serve("north-1", refuse)
    consortium.serve("south-1")
    with pytest.raises(errors.FedwardError, match="north refused") as refusal:
        list(consortium.ask([INPUTS], others={"south": ["south-1"]}))
    assert refusal.value.code == getattr(kind, "code", "failed")
    assert "12345" not in str(refusal.value)


def test_each_query_of_a_session_needs_admitting(consortium):
    def admit_once(request, budget=iter([PROGRAM])):  # noqa: B008
        for program in budget:
            return program
        raise errors.BudgetError

    consortium.serve("north-1", admit_once)
    answers = consortium.ask([INPUTS, INPUTS])
    assert is_right(next(answers))
    with pytest.raises(errors.BudgetError):
        next(answers)


@pytest.mark.parametrize(
    ("inputs", "kind"), [(INPUTS[:, :5], DataError), (INPUTS[0], DataError), (INPUTS * np.nan, RangeError)]
)
def test_bad_inputs_are_refused(consortium, inputs, kind):
    consortium.serve("north-1", Owner())
    with pytest.raises(kind):
        list(consortium.ask([inputs]))


def test_the_offline_hospital_is_named(consortium):
    consortium.serve("north-1", Owner())
    consortium.serve("south-1")
    with pytest.raises(UnreachableError, match=r"^east is offline"):
        list(consortium.ask([INPUTS], others=OTHERS, deadline=0))
    consortium.dealer.stop()
    with pytest.raises(UnreachableError, match=r"dealer .* is offline, so north"):
        list(consortium.ask([INPUTS], deadline=0))


def test_an_owner_that_hangs_is_named(consortium, monkeypatch):
    monkeypatch.setattr(asking, "MIN_PATIENCE_SECONDS", 1)
    released = threading.Event()
    consortium.serve("north-1", lambda _: (released.wait(30), PROGRAM)[1])
    with pytest.raises(UnreachableError, match=r"^north is offline"):
        list(consortium.ask([INPUTS], deadline=0))
    released.set()


def before_batch(monkeypatch, act):
    """Call `act` with the number of each inner batch that the asker starts."""
    run, numbers = Shares.run, iter(range(1000))

    def interrupted(shares, images, inputs=None):
        if inputs is not None:
            act(next(numbers))
        return run(shares, images, inputs)

    monkeypatch.setattr(Shares, "run", interrupted)


def test_another_site_takes_over_from_the_last_finished_batch(consortium, monkeypatch, batches_of_ten):
    def replace_site(number):
        if number == 2:
            consortium.halt("north-1")
            consortium.serve("north-2", second)

    first, second = Owner(), Owner()
    consortium.serve("north-1", first)
    before_batch(monkeypatch, replace_site)
    assert is_right(*consortium.ask([INPUTS]))
    assert (first.images, second.images) == ([40], [20])


def test_work_resumes_when_the_dealer_restarts(consortium, monkeypatch, batches_of_ten):
    def restart(number):
        if number == 3:
            consortium.dealer.stop()
            consortium.dealer.start(consortium.port)

    consortium.serve("north-1", owner := Owner())
    before_batch(monkeypatch, restart)
    assert is_right(*consortium.ask([INPUTS]))
    assert owner.images == [40, 10]


def test_a_session_that_always_breaks_does_not_drain_the_budget(consortium, monkeypatch):
    monkeypatch.setattr(dealer.Dealing, "run", lambda *_: (_ for _ in ()).throw(errors.RangeError()))
    consortium.serve("north-1", owner := Owner())
    with pytest.raises(UnreachableError, match="north keeps breaking"):
        list(consortium.ask([INPUTS]))
    assert len(owner.requests) == asking.MAX_SETBACKS


def test_the_dealer_turns_away_strangers_impostors_and_the_revoked(consortium):
    consortium.serve("north-1", owner := Owner())
    assert is_right(*consortium.ask([INPUTS]))
    with pytest.raises(IntegrityError):
        list(consortium.ask([INPUTS], replace(consortium.link("asker"), identity=Identity.generate())))
    del consortium.known_to_dealer["north-1"]
    with pytest.raises(UnreachableError):
        list(consortium.ask([INPUTS], deadline=0))
    del consortium.known_to_dealer["asker"]
    with pytest.raises(PolicyError, match="The dealer does not count"):
        list(consortium.ask([INPUTS]))
    assert len(owner.requests) == 1


def test_the_owner_answers_only_its_own_plan_s_members(consortium):
    members = {site: key for site, key in consortium.plan.items() if site != "asker"}
    consortium.serve("north-1", owner := Owner(), replace(consortium.link("north-1"), members=members))
    with pytest.raises(PolicyError, match="Another party"):
        list(consortium.ask([INPUTS]))
    assert not owner.requests


def test_the_dealer_cannot_stand_in_for_a_site(consortium):
    consortium.known_to_dealer["north-1"] = (impostor := Identity.generate()).public_key
    consortium.serve("north-1", Owner(), replace(consortium.link("north-1"), identity=impostor))
    with pytest.raises(IntegrityError, match="not from the key"):
        list(consortium.ask([INPUTS]))


def test_the_dealer_cannot_choose_who_serves(consortium, monkeypatch):
    host, any_site = (
        dealer.Dealer._host,
        Purpose(wants=(WantedHospital(hospital="north", sites=("north-2",)),)),
    )
    consortium.serve("north-2", owner := Owner())
    with pytest.raises(UnreachableError):
        list(consortium.ask([INPUTS], owner_sites=["north-1"], deadline=0))
    monkeypatch.setattr(
        dealer.Dealer, "_host", lambda self, guest: host(self, replace(guest, purpose=any_site))
    )
    with pytest.raises(IntegrityError, match="other sites"):
        list(consortium.ask([INPUTS], owner_sites=["north-1"]))
    assert not owner.requests


def tap(monkeypatch, change):
    """Pass each frame between parties through `change` at the dealer."""
    relay = dealer._relay

    def tapped(wires, sender, route, frame):
        return relay(wires, sender, route, change(route, frame) if route[0] == sender else frame)

    monkeypatch.setattr(dealer, "_relay", tapped)


def test_the_dealer_carries_only_noise_even_with_its_masks_taken_off(consortium, monkeypatch):
    frames = []
    monkeypatch.setattr(Stream, "draw", lambda _, shape, dtype=np.uint32: np.zeros(shape, dtype))
    tap(monkeypatch, lambda route, frame: (frames.append(frame), frame)[1])
    consortium.serve("north-1", Owner())
    assert is_right(*consortium.ask([INPUTS]))
    long = [frame for frame in frames if len(frame) >= 4096]
    assert len(long) >= 10
    assert all(map(looks_uniform, long))
    assert not any(b"model" in frame for frame in frames)


def test_a_share_altered_by_the_dealer_is_noticed(consortium, monkeypatch):
    tap(
        monkeypatch,
        lambda route, frame: frame[::-1] if route == (OWNER, ASKER) and len(frame) > 500 else frame,
    )
    consortium.serve("north-1", Owner())
    with pytest.raises(IntegrityError, match="altered on its way"):
        list(consortium.ask([INPUTS]))


def test_each_session_has_new_seeds(consortium, monkeypatch):
    seeds, supply = [], dealer.Supply
    monkeypatch.setattr(dealer, "Supply", lambda dealt, *to: (seeds.extend(dealt), supply(dealt, *to))[1])
    consortium.serve("north-1", Owner())
    for _ in range(2):
        assert is_right(*consortium.ask([INPUTS]))
    assert len(set(seeds)) == 4


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.1\r\n\r\n", b"\xfe\xff\0\0\0\2{}", b"\xfe\xff\0\x08\0\0"])
def test_the_dealer_hangs_up_on_junk_and_carries_on(consortium, junk):
    with (
        socket.create_connection(("127.0.0.1", consortium.port), 5) as stranger,
        suppress(ConnectionResetError),
    ):
        stranger.sendall(junk)
        assert stranger.recv(1) == b""
    consortium.serve("north-1", Owner())
    assert is_right(*consortium.ask([INPUTS]))


def test_memory_does_not_grow_with_the_number_of_images(consortium, monkeypatch):
    def peak(images):
        inputs = np.resize(INPUTS, (images, 20))
        tracemalloc.start()
        list(consortium.ask([inputs]))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    monkeypatch.setattr(structure, "BATCH_VALUES", 100 * PROGRAM.structure.workload)
    consortium.serve("north-1", Owner())
    list(consortium.ask([INPUTS]))
    assert peak(2000) < 1.5 * peak(200)


def test_net_needs_under_2_5_mb_an_image_from_anyone(consortium, monkeypatch):
    classifier = build(ModelSettings(name="net", image_size=28), 9, 0, private_training=True)
    program, send, sent = calibrate(classifier.for_encryption(), (3, 28, 28)), Wire.send, {}

    def counted(wire, route, frame):
        sent.setdefault(DEALER if route[0] == DEALER else wire, []).append(len(frame))
        send(wire, route, frame)

    monkeypatch.setattr(Wire, "send", counted)
    consortium.serve("north-1", lambda _: program)
    list(consortium.ask([np.zeros((8, 3, 28, 28), np.float32)]))
    assert 1e5 < max(map(sum, sent.values())) / 8 <= 2.5e6


PARTY = """
import sys, threading
from pathlib import Path
from fedward_core.identity import Identity
from fedward_core.mpc.dealer import Dealer
from fedward_core.mpc.session import Link, serve
from tests.support.mpc import doubling

folder, role = Path(sys.argv[1]), sys.argv[2]
keys = {path.stem: Identity.load(path) for path in folder.glob("*.key")}
members = {name: identity.public_key for name, identity in keys.items()}
assert "torch" not in sys.modules
if role == "dealer":
    print(Dealer(keys[role], lambda: members).start(), flush=True)
    threading.Event().wait(120)
else:
    program = doubling(20)
    link = Link(("127.0.0.1", int(sys.argv[3])), "study", role, keys[role], members["dealer"], members)
    serve(link, serves="north", admit=lambda _: program, stop=threading.Event())
"""


@pytest.mark.slow
def test_separate_processes_without_torch_survive_a_killed_owner(consortium, tmp_path):
    for name, identity in {"dealer": consortium.dealer_identity, **consortium.identities}.items():
        identity.save(tmp_path / f"{name}.key")
    with ExitStack() as stack:

        def launch(*arguments):
            command = [sys.executable, "-c", PARTY, str(tmp_path), *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            return process

        port = int(launch("dealer").stdout.readline())
        owner = launch("north-1", port)
        answers = consortium.ask([INPUTS] * 2, replace(consortium.link("asker"), address=("127.0.0.1", port)))
        assert np.allclose(next(answers), 2 * INPUTS, atol=1e-5)
        owner.kill()
        owner.wait()
        launch("north-2", port)
        assert np.allclose(next(answers), 2 * INPUTS, atol=1e-5)
        answers.close()
