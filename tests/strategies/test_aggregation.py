import base64

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from clients import verification
from clients.global_model import encoding_for
from clients.local_data import model_of
from clients.versions import open_version
from fedward.run import Run
from fedward_core import messages
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.rounds.weights import WeightsRound
from fedward_core.store import Store, digest_of
from fedward_core.versions import Aggregate, Update
from tests.support.studies import (
    HEAD,
    JOINT,
    LocalGrid,
    deliver,
    instruction_of,
    notes_of,
    run_study,
    site_of,
)


@pytest.fixture
def trained(monkeypatch):
    """Each site's weights after local training, and what it then had to encode, by site name."""
    seen, real = {}, WeightsRound.contribute

    def spy(kind, trainer, *arguments):
        values = real(kind, trainer, *arguments)
        seen[trainer.member.name] = trainer.member.size, trainer.model.vector(), values
        return values

    monkeypatch.setattr(WeightsRound, "contribute", spy)
    return seen


def flowers_average(sites):
    replies = []
    for size, weights, _ in sites:
        content = RecordDict(
            {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": size})}
        )
        replies.append(Message(content, reply_to=Message(RecordDict(), 2, "train")))
    return FedAvg().aggregate_train(1, replies)[0].to_numpy_ndarrays()[0]


@pytest.mark.parametrize(("encrypted", "tolerance"), [(False, 2e-7), (True, 6e-6)])
def test_average_of_those_who_answer_is_flowers_own_fedavg(tmp_path, trained, encrypted, tolerance):
    """With BatchNorm statistics, uneven sites, 4 of 5 chosen, and one of those failing."""

    def lose_one(message):
        instruction = instruction_of(message)
        if (
            isinstance(instruction, messages.Train)
            and instruction.task != "attest"
            and instruction.terms.round == 1
        ):
            chosen.extend({instruction.route.site} - set(chosen))
            if instruction.route.site == chosen[0]:
                return messages.answer(message, messages.Reply(site=chosen[0], refusal="failed"))
        return deliver(message)

    chosen = []
    settings = ("model.name=net", "rounds=1", "privacy.enabled=false", f"encryption.enabled={encrypted}")
    sites = (
        "partition.by=dirichlet",
        "partition.alpha=5",
        "partition.hospitals=5",
        "training.sites_per_round=4",
        "training.min_hospitals=3",
    )
    run = run_study(tmp_path, *JOINT, *settings, *sites, grid=LocalGrid(lose_one))
    assert (len(chosen), len(trained), len({size for size, *_ in trained.values()})) == (4, 3, 3)
    ours = open_version(site_of(run).home, run)[1].state.weights
    np.testing.assert_allclose(ours, flowers_average(trained.values()), atol=tolerance, rtol=1e-6)


@pytest.mark.parametrize(
    "recipe",
    [
        ("privacy.noise=coordinator", "training.exchange=gradients"),
        ("privacy.site_level.epsilon=20",),
    ],
)
def test_coordinator_adds_noise_of_the_calibrated_variance_to_the_ciphertext(tmp_path, recipe):
    grid = LocalGrid()
    run = run_study(tmp_path, *JOINT, *recipe, "rounds=1", grid=grid)
    site, key = site_of(run), site_of(run).keyring[0].bfv
    version = Aggregate.from_bytes(Store(run / "store").get(Run(run).summary.models["all"]))
    updates = [Update.from_bytes(blob) for _, reply in grid.traffic if (blob := messages.blob_in(reply))]
    encoding = encoding_for(site.plan, version.terms, model_of(site))
    total = EncryptedSum(encoding.length, encoding.width)
    for update in updates[-3:]:
        total.add(update.payload)
    noise = key.decrypt(version.payload) - key.decrypt(total.to_bytes())
    mechanism = site.schedule.site_level or site.schedule.for_round(site.member, 1)
    steps = encoding.steps_per_unit
    expected = mechanism.noise_multiplier * (mechanism.clip * steps + version.length**0.5)
    assert noise.std() == pytest.approx(expected, rel=0.03)


def leaks(run, grid, trained):
    """What the coordinator's messages and files give away."""
    seen = [
        path.read_bytes()
        for path in run.rglob("*")
        if path.is_file() and "sites" not in path.relative_to(run).parts
    ]
    for message in (message for pair in grid.traffic for message in pair):
        seen += [
            messages.blob_in(message) or b"",
            repr(dict(message.content.config_records["fedward"])).encode(),
        ]
    site, secrets = site_of(run), []
    final = open_version(site.home, run)[1].state
    for _, weights, sent in trained.values():
        secrets += [("update", weights[100:108].tobytes()), ("update", sent[100:108].astype("<f4").tobytes())]
    secrets += [("model", final.weights[100:108].tobytes()), ("priors", final.priors.tobytes())]
    secrets += [("key", site.identity.signing_key), ("key", site.identity.sealing_key)]
    if site.plan.settings.encryption.enabled:
        secrets += [("key", site.keyring[0].carry_key), ("key", site.keyring[0].bfv_bytes[-48:])]
    secrets += [("labels", site.catalogue.labels.astype(kind).tobytes()) for kind in ("i8", "u1")]
    secrets += [("image", site.catalogue.images[0].encode())]
    return {
        kind
        for kind, secret in secrets
        for form in (
            secret,
            secret.hex().encode(),
            *(base64.b64encode(secret[cut:])[:-4] for cut in range(3)),
        )
        if any(form in content for content in seen)
    }


@pytest.mark.parametrize(("encrypted", "expected"), [(True, set()), (False, {"update", "priors"})])
def test_coordinator_sees_no_weight_label_or_key(tmp_path, trained, encrypted, expected):
    grid = LocalGrid()
    run = run_study(tmp_path, *JOINT, "rounds=1", f"encryption.enabled={encrypted}", grid=grid)
    assert leaks(run, grid, trained) == expected
    updates = {digest_of(blob) for _, reply in grid.traffic if (blob := messages.blob_in(reply))}
    assert len(updates) == 6
    assert not updates & {path.name for path in (run / "store").iterdir()}


def with_update(message, reply, update):
    return messages.answer(message, messages.reply_in(reply), update)


@pytest.mark.parametrize("fault", ["altered", "replayed"])
def test_altered_or_replayed_update_is_rejected(tmp_path, fault):
    def meddle(message):
        reply = deliver(message)
        if (content := messages.blob_in(reply)) and (
            update := Update.from_bytes(content)
        ).site == "hospital-4":
            sent[update.terms.round] = content
            if update.terms.round == 1:  # Well formed, so that only the ledger's hash gives it away.
                altered = update.model_copy(update={"salt": bytes(32)}).to_bytes()
                return with_update(message, reply, altered if fault == "altered" else sent[0])
        return reply

    sent = {}
    run = run_study(tmp_path, *HEAD, "partition.hospitals=4", "rounds=3", grid=LocalGrid(meddle))
    assert {version.round: len(version.contributors) for version in Run(run).versions()} == {0: 4, 2: 3, 3: 4}
    assert notes_of(run).count("not the one that the site posted on the ledger") == 1


def test_every_site_ends_with_the_same_usable_model_and_the_store_is_pruned(tmp_path):
    run = run_study(tmp_path, *HEAD, "rounds=8", "ledger.keep_versions=3", "training.sites_per_round=2")
    versions = Run(run).versions()
    assert [version.round for version in versions if not version.pruned] == [6, 7, 8]
    assert all(version.final and len(version.contributors) == 2 for version in versions)
    assert len({version.contributors for version in versions}) > 1
    assert {path.name for path in (run / "store").iterdir()} == {version.digest for version in versions[-3:]}
    last = Aggregate.from_bytes(Store(run / "store").get(versions[-1].digest))
    assert len({verification.decrypt(site_of(run, index), last).to_bytes() for index in range(3)}) == 1
    assert Run(run).audit().ok

    again = run_study(
        tmp_path / "again",
        *HEAD,
        "rounds=1",
        f"continue_from.run={run}",
        "continue_from.round=7",
        "training.learning_rate=1e-9",
    )
    (_, earlier), (_, later) = Run(run).model(7), Run(again).model()
    np.testing.assert_allclose(later.state.weights, earlier.state.weights, atol=1e-6)
    assert earlier.state.weights.any()
    assert (earlier.provenance.epsilon, later.provenance.epsilon) == (8, 16)


def test_a_rate_that_diverges_without_clipping_still_gives_a_good_alone_model(tmp_path):
    wild = ("training.learning_rate=1e6", "privacy.clip=1e-8", "report.baseline=true", "data.generated=200")
    run = Run(run_study(tmp_path, *JOINT, *wild, "training.batch_size=16"))
    assert run.summary.status == "completed"
    assert run.summary.test_alone.accuracy > 0.4
    assert run.report().exists()
