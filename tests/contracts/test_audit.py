import gzip
import json
import random
import shutil

import pytest

from contracts.audit import audit
from contracts.embedded import EmbeddedChain
from contracts.evidence import export
from contracts.history import History
from contracts.journal import MinedBlock, read_blocks
from contracts.records import Evidence
from contracts.signed_summary import save_signed
from fedward_core.errors import IntegrityError
from fedward_core.identity import Identity
from fedward_core.summary import Summary
from tests.support.ledger import Study

SITES = {"a1": 4000, "a2": 5000, "b1": 6000}
SETTINGS = {
    "kind": "ensemble",
    "privacy": {"epsilon": 8},
    "ledger": {"keep_versions": 2, "reward_pool": 1000},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    chain = EmbeddedChain(run / "chain")
    study = Study(chain.start(None), SITES, **SETTINGS)
    study.finish(run)
    study.anchor, study.run = study["a1"].head(), run
    study.versions, study.weights = study["a1"].versions("a"), study["a1"].final_weights()
    chain.stop()
    return study


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.run, tmp_path / "run")


def faults(run, **options):
    result = audit(run, **options)
    assert not result.ok
    return "\n".join(result.faults)


def keep_only(run, source):
    if source == "chain":
        (run / "evidence.gz").unlink()
    if source == "evidence":
        shutil.rmtree(run / "chain")


def edit_json(path, *keys, value):
    content = inner = json.loads(path.read_text())
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    path.write_text(json.dumps(content))


def rewrite_chain(run, change):
    """As a host could: with every block hash made right again."""
    blocks = [block.model_dump() for block in read_blocks(run / "chain")]
    change(blocks)
    rebuilt = [MinedBlock(**blocks[0])]
    for block in blocks[1:]:
        rebuilt.append(MinedBlock(**block | {"number": len(rebuilt), "parent": rebuilt[-1].hash}))
    (run / "chain/journal").write_bytes(b"".join(block.line for block in rebuilt))


def rewrite_evidence(run, study, change, signer=None):
    """As a coordinator could: signed again."""
    content = Evidence.load(run / "evidence.gz", study.plan).model_dump(mode="json")
    change(content["consortium"])
    Evidence(**content).save(run / "evidence.gz", signer or study.keys["coordinator"])


def holding(entries, digest):
    return next(place for place, entry in enumerate(entries) if digest in entry["raw"])


@pytest.mark.parametrize("source", ["both", "chain", "evidence"])
def test_an_untouched_run_passes_and_reads_offline(run, original, source):
    keep_only(run, source)
    result = audit(run, anchors=[original.anchor])
    assert result.faults == ()
    assert "9 updates and 6 models, of which 6 are final" in "\n".join(result.proved)
    assert any("honestly" in limit for limit in result.limits)
    history = History.load(run)
    assert (history.versions("a"), history.final_weights()) == (original.versions, original.weights)


def test_another_process_runs_every_block_again_and_this_one_need_not(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("contracts.evm.execute", None)
        assert audit(run).faults == ()
    monkeypatch.setattr("contracts.replay._MINED_HERE", set())
    assert audit(run).faults == ()


def test_an_altered_or_deleted_model_is_named(run, original):
    altered, deleted = (run / "store" / version.digest for version in original.versions[1:])
    altered.write_bytes(b"other")
    deleted.unlink()
    found = faults(run)
    assert f"of a, round 1: {altered} was altered" in found
    assert f"of a, round 2: {deleted} is missing" in found


@pytest.mark.parametrize(
    ("keys", "value", "named"),
    [
        (("privacy", "epsilon"), 7.249999, "privacy.epsilon"),
        (("privacy", "epsilon"), None, "privacy.epsilon"),
        (("privacy", "delta"), 1e-9, "privacy.delta"),
        (("ensemble", "weights"), {"a": 0.5, "b": 0.5}, "ensemble weights"),
        (("ensemble",), None, "ensemble weights"),
        (("rounds_completed",), 3, "rounds_completed"),
        (("privacy",), "none", "cannot be read"),
        (("privacy", "noise"), "coordinator", "privacy.noise"),
        (("privacy", "unit"), "patient", "privacy.unit"),
        (("study",), "0" * 64, "gives the study"),
        (("models", "a"), "0" * 64, "gives the models"),
        (("models",), {}, "gives the models"),
        (("error",), "None.", "also gives an error"),
        (("certified",), True, "cannot be read"),
    ],
)
def test_a_false_summary_is_named_even_if_the_coordinator_signs_it(run, original, keys, value, named):
    edit_json(run / "summary.json", *keys, value=value)
    if named != "cannot be read":
        save_signed(Summary.load(run), run, original.keys["coordinator"])
    assert named in faults(run)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("status",), "failed"),
        (("generated_data",), True),
        (("seconds",), 1),
        (("privacy", "unit_source"), "the column MRN"),
        (
            ("test",),
            {"exact": True, "images": 9, "accuracy": 1, "balanced_accuracy": 1, "auc": 1, "recall": {}},
        ),
        (("signature",), None),
        (("signature",), "00"),
    ],
)
def test_any_other_change_to_the_summary_breaks_its_signature(run, keys, value):
    edit_json(run / "summary.json", "rounds_completed", value=2)  # Only its layout changes.
    assert audit(run).ok
    edit_json(run / "summary.json", *keys, value=value)
    assert "not what the coordinator signed" in faults(run)


def test_a_summary_signed_by_a_site_is_refused(run, original):
    save_signed(Summary.load(run), run, original.keys["a1"])
    assert "not what the coordinator signed" in faults(run)


@pytest.mark.parametrize("source", ["chain", "evidence"])
def test_an_altered_plan_is_named(run, source):
    keep_only(run, source)
    edit_json(run / "plan.json", "settings", "privacy", "epsilon", value=9)
    assert "plan" in faults(run)
    with pytest.raises(IntegrityError, match="plan"):
        History.load(run)


@pytest.mark.parametrize("source", ["chain", "evidence"])
def test_an_altered_deployment_is_named(run, source):
    keep_only(run, source)
    edit_json(run / "ledger.json", "consortium", "first_block", value=0)
    assert "ledger.json was altered" in faults(run)


@pytest.mark.parametrize("name", ["plan.json", "ledger.json", "summary.json", "chain/journal"])
def test_a_deleted_file_is_named(run, name):
    (run / name).unlink()
    assert name in faults(run)


def test_a_run_without_any_records_fails(run):
    keep_only(run, "chain")
    keep_only(run, "evidence")
    assert "neither" in faults(run)


@pytest.mark.parametrize("source", ["chain", "evidence"])
@pytest.mark.parametrize("forgery", ["order", "transaction", "event", "removal", "end"])
def test_a_careful_forgery_is_named(run, original, source, forgery):
    one, two = (version.digest for version in original.versions[1:])

    def change(entries):
        first, second = holding(entries, one), holding(entries, two)
        if forgery == "order":
            for key in {"raw", "logs", "writes"} & entries[first].keys():
                entries[first][key], entries[second][key] = entries[second][key], entries[first][key]
        elif forgery == "transaction":
            entries[first]["raw"] = entries[first]["raw"].replace(one, two)
        elif forgery == "event":
            entries[first]["logs"] = json.loads(json.dumps(entries[first]["logs"]).replace(one, two))
        else:
            del entries[first + 1 if forgery == "removal" else -1]

    keep_only(run, source)
    rewrite_chain(run, change) if source == "chain" else rewrite_evidence(run, original, change)
    assert {"order": "order", "end": "end is cut off"}.get(forgery, "ledger entry in block") in faults(run)


def test_forged_state_in_the_chain_is_named(run):
    keep_only(run, "chain")
    rewrite_chain(run, lambda blocks: blocks[-1]["writes"].update(forged="1"))
    assert "not what its signed transaction does" in faults(run)


def test_a_chain_and_evidence_that_disagree_are_named(run):
    rewrite_chain(run, lambda blocks: blocks[0].update(timestamp=0))
    assert "differs between" in faults(run)


def test_a_chain_cut_short_of_its_evidence_is_named(run):
    rewrite_chain(run, list.pop)
    assert "is cut off" in faults(run)


def test_evidence_signed_by_an_outsider_is_refused(run, original):
    rewrite_evidence(run, original, len, Identity.generate())
    assert "not what a party signed" in faults(run)


@pytest.mark.parametrize("source", ["chain", "evidence"])
def test_only_a_remembered_block_shows_a_cut_that_the_summary_was_made_to_fit(run, original, source):
    keep_only(run, source)
    rewrite_chain(run, list.pop) if source == "chain" else rewrite_evidence(run, original, list.pop)
    edit_json(run / "summary.json", "status", value="failed")
    save_signed(Summary.load(run), run, original.keys["coordinator"])
    assert audit(run).ok
    assert "cut off" in faults(run, anchors=[original.anchor])


@pytest.mark.parametrize("seed", range(8))
def test_any_changed_byte_is_a_fault(run, seed):
    chance, path = random.Random(seed), run / ("chain/journal", "evidence.gz")[seed % 2]
    content = bytearray(gzip.decompress(path.read_bytes()) if seed % 2 else path.read_bytes())
    content[chance.randrange(len(content))] ^= 1 << chance.randrange(5)
    path.write_bytes(gzip.compress(content) if seed % 2 else content)
    assert "altered" in faults(run)


def test_agreed_weights_that_the_counts_do_not_choose_are_named(embedded_rpc, tmp_path):
    Study(embedded_rpc, SITES, **SETTINGS).finish(tmp_path, weights=(0.25, 0.75))
    assert "not what the published counts choose" in faults(tmp_path)


def test_overspending_and_early_pruning_are_named(embedded_rpc, tmp_path):
    study = Study(embedded_rpc, SITES, kind="ensemble", privacy={"epsilon": 7})
    study.finish(tmp_path)
    study["b1"].post_epsilon(None)
    found = faults(tmp_path, rpc=embedded_rpc)
    for fault in ("a1 recorded ε = 7.25, over", "b1 recorded a release without", "keep_versions=5"):
        assert fault in found


def test_a_run_on_a_node_passes_with_it_and_without(rpc, tmp_path):
    study = Study(rpc, SITES, **SETTINGS)
    study.finish(tmp_path)
    anchors = [study["b1"].head()]
    assert audit(tmp_path, anchors=anchors).faults == ()
    study["a1"].claim()
    study["a2"].withdraw()
    (tmp_path / "evidence.gz").unlink()
    assert audit(tmp_path, rpc=rpc, anchors=[*anchors, study["b1"].head()]).faults == ()


def test_a_hospitals_own_chain_is_audited_from_the_evidence(rpc, own_chain, tmp_path):
    run, ledger = tmp_path / "run", {"keep_versions": 2, "hospital_rpc": {"a": own_chain.start()}}
    study = Study(rpc, SITES, kind="ensemble", ledger=ledger)
    study.finish(run)
    assert audit(run, anchors=[study["a1"].head()]).faults == ()
    assert len(History.load(run).versions("a")) == 3
    export(run, study["b1"])
    result = audit(run)
    assert result.ok
    assert "The training of ['a']" in result.limits[0]


def test_an_early_export_does_not_hide_what_sites_spent_later(own_chain, tmp_path):
    study = Study(own_chain.start(), SITES, **SETTINGS)
    study.finish(tmp_path)
    study["a1"].claim()
    assert audit(tmp_path).faults == ()
    study["a1"].post_epsilon(7.5)
    assert "sites recorded 7.5" in faults(tmp_path)


def test_evidence_of_a_chain_that_the_plan_lacks_is_refused(run, original):
    evidence = Evidence.load(run / "evidence.gz", original.plan)
    padded = evidence.model_copy(update={"hospitals": {"a": evidence.consortium}})
    padded.save(run / "evidence.gz", original.keys["coordinator"])
    assert "the plan does not name" in faults(run)


def test_a_study_that_failed_before_its_first_round_passes(own_chain, tmp_path):
    study = Study(own_chain.start(), SITES, register=False)
    study.plan.save(tmp_path / "plan.json")
    study.deployment.save(tmp_path / "ledger.json")
    assert "has not ended" in audit(tmp_path).limits[0]
    study.save(tmp_path, status="failed", rounds_completed=0, spent=0)
    assert audit(tmp_path).faults == ()
