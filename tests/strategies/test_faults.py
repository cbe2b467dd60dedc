"""A coordinator that tampers with a sum, a member that sends nonsense, and sites that drop out."""

import random

import numpy as np
import pytest

from clients import releases, verification
from clients.pairs import Pairs
from clients.refusals import Refusals
from fedward.run import Run
from fedward_core.errors import IntegrityError, LedgerError, StudyError
from fedward_core.he import tags, wire
from fedward_core.he.packing import CIPHER_MODULUS, STEP
from fedward_core.pairing import MaskKey
from fedward_core.rounds.gradients import GradientsRound
from fedward_core.rounds.state import State
from fedward_core.rounds.weights import WeightsRound
from fedward_core.state import StudyState
from fedward_core.versions import Aggregate, Update, key_epoch
from strategies.tally import Tally
from tests.support.rounds import joined
from tests.support.studies import (
    ENSEMBLE,
    HEAD,
    JOINT,
    LocalGrid,
    away,
    create,
    deliver,
    finish,
    instruction_of,
    notes_of,
    run_study,
    site_of,
)

FOUR = (*HEAD, "partition.hospitals=4", "rounds=3", "data.generated=200")
PROTECTED = pytest.mark.parametrize("protected", [True, False])


def shifted(payload, place, amount):
    """A sum with `amount` added to one coefficient's plaintext, which needs no key."""
    header, blocks = wire.read(payload)
    blocks = [wire.Block(block.body.copy(), block.mask) for block in blocks]
    body = blocks[0].body
    body[place % len(body)] = (int(body[place % len(body)]) + amount * STEP) % CIPHER_MODULUS
    return wire.write(header, blocks)


def aggregate_of(plan, updates, **changes):
    tally = Tally(plan)
    for update in updates:
        tally.add(update)
    return tally.finish().model_copy(update=changes)


def passes(site, version):
    try:
        verification.decrypt(site, version)
    except IntegrityError:
        return False
    return True


def tamper_with(monkeypatch, rounds):
    honest = Tally.finish

    def finish_(tally):
        version = honest(tally)
        changed = {"payload": shifted(version.payload, 0, 1)} if version.terms.round in rounds else {}
        return version.model_copy(update=changed)

    monkeypatch.setattr(Tally, "finish", finish_)


def line_of(run):
    return {
        version.round: "refused" if version.refused else len(version.contributors)
        for version in Run(run).versions()
    }


@pytest.mark.parametrize(
    "recipe", [HEAD, JOINT, (*ENSEMBLE, "partition.hospitals=2", "partition.sites_per_hospital=3")]
)
def test_every_site_catches_a_sum_that_was_added_to_dropped_from_or_replayed(tmp_path, recipe, monkeypatch):
    with joined(tmp_path, *recipe, "data.generated=200", "training.batch_size=null") as study:
        plan, sites, generator = study.study.plan, study.sites[:3], random.Random(0)
        earlier, updates = ([study.upload(site, round_) for site in sites] for round_ in (1, 2))
        honest = aggregate_of(plan, updates)
        amounts = [
            1,
            -1,
            2**22,
            2**23,
            2**24,
            2**45,
            2**46,
            *(generator.randrange(1, 2**47) for _ in range(8)),
        ]
        places = [0, -1, -3, *(generator.randrange(4096) for _ in amounts)]
        added = [shifted(honest.payload, *change) for change in zip(places, amounts, strict=False)]
        replayed = updates[0].model_copy(update={"payload": earlier[0].payload})
        forged = [honest.model_copy(update={"payload": payload}) for payload in added] + [
            aggregate_of(plan, updates[:2], contributors=honest.contributors),
            aggregate_of(plan, [replayed, *updates[1:]]),
            honest.model_copy(update={"payload": aggregate_of(plan, earlier).payload}),
            honest.model_copy(update={"contributors": honest.contributors[:2]}),
        ]
        assert all(passes(site, honest) for site in sites)
        assert not any(passes(site, version) for site in sites for version in forged)
        monkeypatch.setattr(tags.Tagger, "fits", lambda *_: True)
        assert passes(sites[0], forged[0])


@pytest.mark.parametrize("round_", [0, 2, 3])
def test_refused_sum_is_never_final_and_the_study_goes_on_under_a_new_key(tmp_path, monkeypatch, round_):
    tamper_with(monkeypatch, {round_})
    run = run_study(tmp_path, *FOUR)
    assert line_of(run) == dict.fromkeys(range(4), 4) | {round_: "refused"}
    assert Run(run).summary.status == "completed"
    assert len(Run(run).model()[1].state.centre)  # Also when the statistics round was the one refused.
    assert Run(run).audit().ok
    for site in (site_of(run, index) for index in range(4)):
        assert list(Refusals.load(site.files.refusals_file).rounds.values()) == [round_]
        with pytest.raises(LedgerError, match="out of date"):
            verification.require_current_key(site, 0, frozenset())
        assert site.keyring[key_epoch(departures=0, refusals=1)] != site.keyring[0]


def test_study_stops_with_the_reason_after_two_refused_sums(tmp_path, monkeypatch):
    tamper_with(monkeypatch, {1, 2})
    run = create(tmp_path, *FOUR)
    with pytest.raises(StudyError, match="refused the sums of rounds 1 and 2"):
        finish(run)
    assert line_of(run) == {0: 4, 1: "refused", 2: "refused"}
    assert StudyState.load(run).status == "failed"
    assert Run(run).audit().ok


@PROTECTED
@pytest.mark.parametrize(("kind", "recipe"), [(GradientsRound, HEAD), (WeightsRound, JOINT)])
def test_member_cannot_make_final_a_sum_that_honest_sites_could_not_produce(
    tmp_path, monkeypatch, kind, recipe, protected
):
    """The faulty member holds the key, so its tag is right and each of its values is within range."""
    honest = kind.contribute

    def contribute(self, trainer, state, round_):
        values = honest(self, trainer, state, round_)
        is_faulty = (trainer.member.name, round_) == ("hospital-1", 1)
        return np.full_like(values, 7.9 * trainer.member.size) if is_faulty else values

    monkeypatch.setattr(kind, "contribute", contribute)
    if not protected:
        monkeypatch.setattr(kind, "largest_norm", lambda *_: np.inf)
    run = run_study(tmp_path, *recipe, "data.generated=200", "training.learning_rate=0.001")
    assert (line_of(run)[1] == "refused") == protected


@pytest.mark.parametrize("fault", ["length", "state", "key", "bound"])
def test_bad_update_that_arrives_first_gets_no_honest_one_rejected(tmp_path, fault):
    with joined(tmp_path, *HEAD, "data.generated=200") as study:
        bad, *good = (study.upload(site, 1) for site in study.sites)
        header, blocks = wire.read(bad.payload)
        changes = {
            "length": {"length": bad.length + 1},
            "state": {"carry": b"another state"},
            "key": {"payload": wire.write(wire.Header(**vars(header) | {"key_id": bytes(16)}), list(blocks))},
            "bound": {
                "payload": wire.write(
                    wire.Header(**vars(header) | {"bound": header.width.limit}), wire.read(bad.payload)[1]
                )
            },
        }
        tally = Tally(study.study.plan)
        try:
            tally.add(bad.model_copy(update=changes[fault]))
        except IntegrityError:
            assert fault in ("length", "bound")
        for update in good:
            tally.add(update)
        assert tally.contributors == ["hospital-2", "hospital-3"]


def test_member_that_always_sends_a_wrong_state_is_left_out_and_the_study_completes(tmp_path, monkeypatch):
    honest = releases.update

    def update(site, *arguments):
        content = honest(site, *arguments)
        if site.member.name == "hospital-1":
            return Update.from_bytes(content).model_copy(update={"carry": b"wrong"}).to_bytes()
        return content

    monkeypatch.setattr(releases, "update", update)
    run = run_study(tmp_path, *FOUR, "rounds=6")
    assert line_of(run) == {1: 3, 3: 3, 4: 3, 5: 3, 6: 3}
    assert len(Run(run).model()[1].state.centre)
    assert "hospital-2" not in notes_of(run)


def test_member_with_an_unusable_mask_key_is_left_out(tmp_path, monkeypatch):
    honest = Pairs.mask_key.fget

    def mask_key(pairs):
        faulty = site_of(run)
        return (
            MaskKey.signed("0" * 64, faulty.plan, faulty.identity)
            if pairs._site == "hospital-1"
            else honest(pairs)
        )

    monkeypatch.setattr(Pairs, "mask_key", property(mask_key))
    run = create(tmp_path, *FOUR, "rounds=1")
    assert line_of(finish(run)) == {0: 3, 1: 3}


def test_site_refuses_a_starting_state_that_a_member_swapped(tmp_path, monkeypatch):
    honest = Tally.finish

    def finish_(tally):
        version = honest(tally)
        if version.terms.round != 2:
            return version
        key, context = site_of(run).keyring[0], version.terms.to_bytes()
        state = State.from_bytes(key.unlock(version.carry, context))
        swapped = State(**vars(state) | {"weights": state.weights + 5})
        return version.model_copy(update={"carry": key.lock(swapped.to_bytes(), context)})

    monkeypatch.setattr(Tally, "finish", finish_)
    run = create(tmp_path, *FOUR)
    assert line_of(finish(run))[2] == "refused"


@pytest.mark.parametrize("last_message", range(1, 9))
def test_site_may_drop_out_for_good_at_any_point(tmp_path, last_message):
    """Its messages are: join, prepare, rounds 0 to 2, close, evaluate, and the sum of the scores."""
    delivered = []

    def drop_out(message):
        if instruction_of(message).route.site == "hospital-4":
            delivered.append(message)
            if len(delivered) >= last_message:
                if len(delivered) == last_message:
                    deliver(message)  # Its last answer is lost.
                return away(message)
        return deliver(message)

    run = create(tmp_path, *FOUR, "rounds=2")

    finish(run, LocalGrid(drop_out))
    assert StudyState.load(run).status == "completed"
    assert sum(count in (3, 4) for count in line_of(run).values()) >= 2
    assert all(site_of(run, index).epsilon <= 8 for index in range(4))
    assert Run(run).audit().ok


def test_sum_that_the_ledger_refused_is_in_no_shareable_folder(tmp_path, monkeypatch):
    def refuse(ledger, group, round_, *_):
        raise LedgerError("The ledger refused the model.")

    run = create(tmp_path, *FOUR)
    monkeypatch.setattr("contracts.ledger.Ledger.post_model", refuse)
    with pytest.raises(LedgerError):
        finish(run)
    holders = [path for path in run.rglob("*") if path.is_file() and _is_aggregate(path.read_bytes())]
    assert [path.relative_to(run).parts[0] for path in holders] == ["sites"]
    monkeypatch.undo()
    finish(run)
    assert not holders[0].exists()


def _is_aggregate(content):
    try:
        return bool(Aggregate.from_bytes(content))
    except IntegrityError, TypeError:
        return False
