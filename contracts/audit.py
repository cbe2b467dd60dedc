"""Checks a run's folder against its ledger, with no secret key."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from contracts import abi, claims, figures, terms
from contracts.anchor import Anchor, Mark
from contracts.history import History, events_in
from contracts.journal import MinedBlock, read_blocks
from contracts.node import Node
from contracts.records import Chains, Evidence, SignedRecord, check_extends, records_at, records_in
from contracts.replay import check_origin, replay_blocks, replay_records
from contracts.signed_summary import is_signed_by
from contracts.terms import Deployment, Location
from fedward_core.errors import FedwardError, IntegrityError
from fedward_core.files import is_present
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan
from fedward_core.released import Released
from fedward_core.summary import Summary

ALWAYS_UNPROVED = (
    "That sites trained, added noise and counted honestly, or that the coordinator summed honestly.",
    "That declared sizes and recorded ε are true.",
    "That the keys in the plan are the hospitals'. Compare their fingerprints outside the coordinator.",
)


@dataclass(frozen=True)
class Audit:
    """What an audit proved, found wrong and could not check, each as a sentence."""

    proved: tuple[str, ...]
    faults: tuple[str, ...]
    limits: tuple[str, ...]
    """What it cannot prove."""

    @property
    def ok(self) -> bool:
        """Whether it found nothing wrong."""
        return not self.faults


def audit(run: Path, *, rpc: str | None = None, anchors: Sequence[Anchor] = ()) -> Audit:
    """Check the run against each copy of its ledger: the evidence, the embedded chain and the node at `rpc`.

    `anchors` are blocks that sites remember, which show whether the ledger was rewritten or cut short.
    """
    auditor = _Auditor(RunFolder(run))
    with auditor.noting(str(run)):
        auditor.check(auditor.run.plan(), Node(rpc) if rpc else None, anchors)
    proved, faults = (tuple(dict.fromkeys(lines)) for lines in (auditor.proved, auditor.faults))
    return Audit(proved, faults, (*auditor.limits, *ALWAYS_UNPROVED))


class _Auditor:
    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.proved: list[str] = []
        self.faults: list[str] = []
        self.limits: list[str] = []
        self.blocks: list[MinedBlock] = []

    @contextmanager
    def noting(self, subject: str) -> Iterator[None]:
        """A check that cannot finish is a fault, and the others go on."""
        try:
            yield
        except FedwardError as error:
            self.faults.append(str(error))
        except Exception as error:  # Forged files can break any parser, and that must not let them pass.
            self.faults.append(f"{subject} cannot be checked, so it may be altered ({error!r:.200}).")

    def prove(self, statement: str, *checks: Iterable[str]) -> None:
        with self.noting(str(self.run.path)):
            faults = [fault for check in checks for fault in check]
            self.faults += faults
            if not faults:
                self.proved.append(statement)

    def check(self, plan: Plan, node: Node | None, anchors: Sequence[Anchor]) -> None:
        chains = self.verified_chains(plan, node)
        if None not in chains:
            if not self.faults:
                run = self.run
                self.faults.append(
                    f"{run.path} has neither {run.evidence_file.name} nor {run.chain.name}/. Restore one."
                )
            return
        history = History.of(plan, events_in(chains))
        self.prove(
            f"The ledger was created by the coordinator from plan.json (study {plan.study_id[:16]}) and the "
            f"shipped contract. It admitted {len(history.invited)} sites; {len(history.removed)} left.",
            claims.members(history),
        )
        versions = [version for group in plan.groups for version in history.versions(group)]
        absent = [hospital for hospital in plan.settings.ledger.hospital_rpc if hospital not in chains]
        refused = sum(version.refused for version in versions)
        self.prove(
            f"{sum(map(len, chains.values()))} records are signed by their authors, and the contract accepts "
            "them again in order: membership at the time, lineage and quorums hold for "
            f"{history.updates} updates and {len(versions)} models, "
            f"of which {sum(version.final for version in versions)} are final"
            + (f" and {refused} refused." if refused else "."),
            claims.contributors(history),
            claims.published_models(history, absent),
        )
        self.prove(
            f"The store holds the {sum(version.kept for version in versions)} kept models, unchanged.",
            claims.stored_models(history, self.run.store),
        )
        if final := history.final_weights():
            statement = f"The agreed ensemble weights follow from the counts of {len(final.sites)} sites."
            self.prove(statement, claims.weights(history))
            if left_out := sorted(history.counts().keys() - set(final.sites)):
                self.limits.append(f"Why the counts of {left_out} were left out of the ensemble weights.")
        if plan.settings.privacy.enabled:
            self.prove("No site recorded more than the plan's ε.", claims.spending(history))
        if absent:
            self.limits.append(
                f"The training of {absent}, and so the summary's ε and rounds. The audit lacks their own chains."
            )
        self.check_summary(history, whole=not absent)
        self.check_anchors([mark for anchor in anchors for mark in anchor.marks], chains, node)

    def verified_chains(self, plan: Plan, node: Node | None) -> Chains:
        """The longest copy of each chain's records that passes its checks."""
        ledger_file = self.run.ledger_file
        evidence_file = self.run.evidence_file
        deployment = evidence = None
        with self.noting(ledger_file.name):
            deployment = Deployment.load(ledger_file)
        if is_present(evidence_file):
            with self.noting(evidence_file.name):
                evidence = Evidence.load(evidence_file, plan)
                if deployment not in (None, evidence.deployment):
                    self.faults.append(
                        f"{ledger_file.name} was altered: it differs from the one in {evidence_file.name}."
                    )
                deployment = evidence.deployment
        chains = Chains()
        if deployment and is_present(self.run.chain):
            with self.noting(str(self.run.chain)):
                chains[None] = self.embedded_records(plan, deployment.consortium, evidence)
        if evidence:
            with self.noting(evidence_file.name):
                for each in terms.chains_of(plan):
                    if (records := evidence.chains.get(each.hospital, ())) and each.hospital not in chains:
                        location = evidence.deployment.location(each.hospital)
                        check_origin(records, each, location)
                        replay_records(records, location, str(evidence_file))
                        chains[each.hospital] = records
        if deployment and node:
            with self.noting(f"The chain at {node}"):
                records = records_at(node, deployment.consortium)
                check_extends(records, chains.get(None, ()), f"the chain at {node}", str(self.run.path))
                if records != chains.get(None):
                    check_origin(records, terms.Terms(plan), deployment.consortium)
                    replay_records(records, deployment.consortium, f"The chain at {node}")
                chains[None] = records
        return chains

    def embedded_records(
        self, plan: Plan, location: Location, evidence: Evidence | None
    ) -> tuple[SignedRecord, ...]:
        source = str(self.run.chain)
        blocks = list(read_blocks(self.run.chain))
        replay_blocks(blocks, source)
        records = records_in(blocks, location)
        check_extends(records, evidence.consortium if evidence else (), source, self.run.evidence_file.name)
        check_origin(records, terms.Terms(plan), location)
        self.blocks = blocks
        return records

    def check_summary(self, history: History, *, whole: bool) -> None:
        """`whole` says that the audit has every hospital's training records."""
        path = self.run.summary_file
        if not (is_present(path) or is_present(self.run.evidence_file) or history.closed):
            self.limits.append("Any result: the study has not ended, and has no summary.")
            return
        with self.noting(str(path)):
            summary = claims.load_summary(path)
            checks = [
                claims.reported_study,
                claims.reported_end,
                claims.reported_models,
                claims.reported_weights,
            ]
            checks += [claims.reported_rounds, claims.reported_epsilon] if whole else []
            covered = "the study, its status, models, weights and guarantee" + (
                ", rounds and ε" if whole else ""
            )
            earlier_faults = len(self.faults)
            self.prove(
                f"summary.json agrees with the ledger on {covered}.", *(c(history, summary) for c in checks)
            )
            if history.plan.contract == 1 and summary.signature is None:
                self.limits.append(
                    "That the summary's other figures are the coordinator's: release 0.1 signed none."
                )
            elif is_signed_by(history.plan.coordinator.address, self.run.path):
                self.proved.append("All of summary.json is as the coordinator signed it.")
            elif len(self.faults) == earlier_faults:  # Otherwise a fault already names the altered value.
                self.faults.append("summary.json was altered: it is not what the coordinator signed.")
            self.check_figures(history.plan, summary)

    def check_figures(self, plan: Plan, summary: Summary) -> None:
        """The plan says whether sites sign their histograms. The files' own formats are the coordinator's word."""
        if plan.format < 3:
            self.limits.append("That the test figures are the sites'. An earlier release issued this plan.")
            return
        with self.noting(self.run.released_file.name):
            released = Released.load(self.run.path)
            is_exact = bool(plan.simulated and summary.test and summary.test.exact)
            subject = "released.json holds" if is_exact else "The test figures follow from"
            self.prove(
                f"{subject} what {len(released.sites)} sites signed."
                if released.sites
                else "The run claims no test figures from its sites.",
                figures.signed_histograms(plan, released),
                figures.summed_histograms(plan, released),
                figures.reported_figures(plan, released, summary),
            )
            if is_exact:
                self.limits.append("A simulation's exact test figures, which come from its images.")
            left_out = [site.name for site in plan.members if site.trains and site.name not in released.sites]
            if left_out and summary.status == "completed" and not plan.settings.survey:
                self.limits.append(f"Why the test figures lack the histograms of {left_out}.")

    def check_anchors(self, marks: Sequence[Mark], chains: Chains, node: Node | None) -> None:
        if not marks:
            self.limits.append(
                "That this is the history the sites saw, and all of it. Audit with a site's remembered block."
            )
        trails = {
            hospital: {abi.to_hex(abi.decode_event(record.logs[0]).values[0]) for record in records}
            for hospital, records in chains.items()
            if marks
        }
        for mark in marks:
            if mark.hospital not in chains:
                self.faults.append(
                    f"A remembered block is on the chain of {mark.hospital}, which the run lacks."
                )
                continue
            with self.noting("A remembered block"):
                if mark.hospital is None and node:
                    mark.require_at(node)
                if mark.hospital is None and self.blocks:
                    found = self.blocks[mark.block].hash if mark.block < len(self.blocks) else None
                    mark.require(found, str(self.run.chain))
                if mark.trail not in trails[mark.hospital]:
                    raise IntegrityError(
                        f"The records are not those remembered at block {mark.block}: "
                        "they were rewritten, or their end is cut off."
                    )
                self.proved.append(f"The records up to the remembered block {mark.block} are unchanged.")
