"""The one page that a privacy officer reads and signs, worked out from the plan and the site's budget."""

import math
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from clients import approval
from clients.home import Home
from clients.policy import hosts_contacted
from deployment.link.cards import fingerprint_of, spelled
from deployment.site.setup import consortium_of
from fedward_core.data.catalogue import SPLITS, Catalogue
from fedward_core.files import write_atomically
from fedward_core.plan import Member, Plan
from fedward_core.terminal import print_table
from fedward_core.text import printable

Rows = list[tuple[str, ...]]


@dataclass(frozen=True)
class Section:
    title: str
    rows: Rows
    header: tuple[str, ...] = ("", "")


@dataclass(frozen=True)
class ApprovalPage:
    title: str
    fingerprint: str
    sections: list[Section]

    def print(self) -> None:
        print(printable(self.title), end="\n\n")
        for section in self.sections:
            print(section.title)
            print_table(section.header, section.rows)
        print(f"Plan fingerprint: {self.fingerprint}")

    def save(self, path: Path) -> None:
        templates = Environment(
            loader=PackageLoader("deployment.site", ""), autoescape=True, undefined=StrictUndefined
        )
        write_atomically(path, templates.get_template("approval.html").render(page=self))


def page_for(home: Home, plan: Plan, catalogue: Catalogue) -> ApprovalPage:
    """Refuses a plan that the site could not approve, so that nobody signs one."""
    member = approval.check(home, plan, catalogue)
    kind = "Rehearsal" if plan.rehearsal else "Amended study" if plan.added else "Study"
    return ApprovalPage(
        f'{kind} "{plan.settings.name}" at {member.name}, {member.hospital}',
        spelled(plan.digest),
        [
            Section("The study", _study(home, plan, member, catalogue)),
            Section("What leaves this site", _releases(plan, member), ("What", "Who can read it")),
            Section("Patient privacy", _privacy(home, plan, member, catalogue)),
            Section(
                "Members. Confirm each fingerprint with its owner, not through the coordinator",
                _members(plan),
                ("Site", "Hospital", "Declared images", "Fingerprint"),
            ),
        ],
    )


def _study(home: Home, plan: Plan, member: Member, catalogue: Catalogue) -> Rows:
    settings = plan.settings
    models = ", ".join(dict.fromkeys(plan.model_of(group).name for group in plan.groups))
    kind = "One model for all hospitals" if settings.kind == "joint" else "One model per hospital"
    counts = ", ".join(f"{len(catalogue.split(split)):,} {split}" for split in SPLITS)
    hosts = [str(consortium_of(home).gateway), *sorted(hosts_contacted(plan, member))]
    rows: Rows = [
        (
            "Task",
            f"{kind} ({models}), {settings.rounds} rounds, to tell apart {', '.join(settings.classes)}.",
        ),
        (
            "Images",
            f"{counts}. " + ("Generated: no patient's." if catalogue.generated else "They stay here."),
        ),
        ("Connections", f"Outward only, to {', '.join(hosts)}."),
    ]
    if earlier := settings.ensemble.brought | settings.start_from:
        listed = ", ".join(f"{group}: {model[:12]}" for group, model in earlier.items())
        rows.append(("Earlier models", f"{listed}. Their own studies' ε applies to their patients as well."))
    return rows


def _releases(plan: Plan, member: Member) -> Rows:
    settings, group = plan.settings, plan.group_of(member)
    noised = "Noised" if settings.privacy.enabled else "EXACT"
    everyone = "The coordinator and every member"
    rows: Rows = [
        ("Its name, keys, declared sizes, ε spent, and hashes of updates", "Whoever reads the ledger")
    ]
    if member.trains and group in plan.training_groups:
        holders = "The member sites" if settings.kind == "joint" else f"The sites of {member.hospital}"
        if settings.encryption.enabled:
            readers = f"{holders}, as a sum. The coordinator adds them up and holds no key."
        else:
            readers = f"THE COORDINATOR, as they are not encrypted. {holders} get their sum."
        update = "Class counts, mean features, and a model update each round"
        where = "by the coordinator, once summed" if settings.coordinator_adds_noise else "here"
        rows.append((f"{update}, {f'noised {where}' if settings.privacy.enabled else 'EXACT'}", readers))
    if member.trains and settings.kind == "ensemble":
        answers = f"The model's answers on up to {settings.ensemble.query_budget:,} images per asking site"
        rows.append((answers, "The site that asks. Many answers reveal a model."))
        rows.append((f"{noised} counts of correct answers on validation images", "Whoever reads the ledger"))
    if settings.kind == "ensemble":
        rows.append(
            (
                "Secret shares of images, to query other models",
                "Nobody, unless the dealer colludes with a member",
            )
        )
    if member.trains:
        rows.append((f"{noised} histograms of scores on test images", everyone))
    return [*rows, ("On an error, a code without details", "The coordinator")]


def _privacy(home: Home, plan: Plan, member: Member, catalogue: Catalogue) -> Rows:
    settings, privacy = plan.settings, plan.settings.privacy
    if not privacy.enabled:
        rows: Rows = [("Guarantee", "NONE. The model and the metrics may reveal single patients.")]
    else:
        against = (
            "everyone but the coordinator, which adds the noise and is kept from the model by encryption"
            if settings.coordinator_adds_noise
            else "everyone, even if all others collude"
        )
        rows = [
            ("Guarantee", f"ε = {privacy.epsilon:g}, δ = {privacy.delta:g} per patient, against {against}."),
            (
                "A patient",
                "One patient id at this site, or one image where the data names none "
                f"({len(set(catalogue.patients)):,} here). A person treated at two hospitals counts at each.",
            ),
        ]
    if settings.kind == "joint" and len(plan.hospitals) > 1:
        warning = " With so few, one can work out another's update." * (plan.min_hospitals < 3)
        rows.append(("Rounds", f"Each sums at least {plan.min_hospitals} hospitals' updates.{warning}"))
    return [*rows, ("Budget", _budget(home, plan, member))]


def _budget(home: Home, plan: Plan, member: Member) -> str:
    spent, limit = spent_in_all(home), home.settings.policy.max_epsilon_total
    if plan.rehearsal or not member.trains:
        return f"This spends nothing. The site has spent ε = {spent:.3g} so far."
    after = approval.total_after(home, plan)
    left = "The site sets no limit." if limit is None else f"{limit - after:.3g} of {limit:g} would remain."
    return f"ε = {spent:.3g} is spent so far, and at most {after:.3g} after this study. {left}"


def spent_in_all(home: Home) -> float:
    return math.fsum(epsilon for epsilon, _ in home.budget.spent().values())


def _members(plan: Plan) -> Rows:
    def row(member: Member) -> tuple[str, ...]:
        size = f"{member.size:,}" if member.trains else "inference only"
        return (
            member.name + " (added)" * (member in plan.added),
            member.hospital,
            size,
            fingerprint_of(member),
        )

    return [*map(row, plan.members), ("The coordinator and dealer", "", "", fingerprint_of(plan.coordinator))]
