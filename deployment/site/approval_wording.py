"""What the approval page says, worked out from the plan, the site's data and its budget."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from clients.approval import Review, lacking_confirmations
from clients.budget.accounts import Account, Splits, detection_rate, study_epsilon
from clients.budget.totals import Total, bound_in_words
from clients.home import Home
from clients.policy import hosts_contacted
from deployment.link.cards import fingerprint_of
from deployment.site.setup import consortium_of
from fedward_core.dp.placement import placement_of
from fedward_core.guarantee import Guarantee
from fedward_core.plan import Member, Plan

Rows = list[tuple[str, ...]]

_NOT_STATED = "Not stated in the plan."
_ABOUT = {
    "purpose": "Purpose",
    "responsible": "Responsible person",
    "data_source": "Data source",
    "retention": "Retention",
    "permitted_use": "Permitted use of the model",
}


@dataclass(frozen=True)
class Section:
    """A titled table. A header of empty strings is not shown."""

    title: str
    rows: Rows
    header: tuple[str, ...] = ("", "")


class Wording:
    """The sentences of one site's page for one plan."""

    def __init__(self, home: Home, plan: Plan, review: Review) -> None:
        self._home = home
        self._plan = plan
        self._settings = plan.settings
        self._member = review.member
        self._catalogue = review.catalogue
        self._review = review
        self._account = Account.for_plan(plan, review.member, review.catalogue.unit)
        self._spends = review.member.trains and not plan.rehearsal

    def summary(self) -> list[str]:
        """What signing allows."""
        if self._plan.rehearsal:
            return ["This is a rehearsal on generated images. It reads no patient's data and spends nothing."]
        if not self._member.trains:
            return [
                "By signing, you let this site use the study's models on its own images. "
                "It trains nothing, releases no figure about its patients, and spends nothing."
            ]
        others = len(self._plan.hospitals) - 1
        company = f", together with {others} other hospital{'s' * (others > 1)}" if others else ""
        lines = [
            f"By signing, you let this site use {len(self._catalogue):,} of its images in the study below{company}. "
            "The images, labels and patient ids stay here."
        ]
        if self._settings.privacy.enabled:
            lines.append(
                f"What is computed from them leaves only under a privacy guarantee of {self._guarantee.short()}. "
                "The site can withdraw, or drop a patient, at any time. What has left by then cannot be recalled."
            )
        return lines

    def cautions(self) -> list[str]:
        """What the reader must not overlook."""
        settings, cautions = self._settings, []
        if self._spends:
            if not settings.privacy.enabled:
                cautions.append(
                    "Patient privacy is off. The model and the scores may reveal single patients."
                )
            if self._guarantee.warning:
                cautions.append(self._guarantee.warning)
            if not settings.encryption.enabled:
                cautions.append(
                    "Encryption is off. The coordinator can read this site's updates and the model."
                )
            if placement_of(self._plan).trusts_coordinator:
                cautions.append(
                    "The guarantee rests on the coordinator, since this site's updates carry no noise."
                )
            if settings.kind == "joint" and len(self._plan.hospitals) > 1 and self._plan.min_hospitals < 3:
                cautions.append("A round may have so few hospitals that one can work out another's update.")
        if not self._plan.rehearsal:
            if unconfirmed := sorted(self._home.unconfirmed(self._plan)):
                cautions.append(
                    f"Nobody here has confirmed the keys of {', '.join(unconfirmed)}, so the coordinator could have "
                    "made them up. Each counts as a further colluder. "
                    "Compare the fingerprints below with their owners."
                )
            if missing := [
                title.lower() for key, title in _ABOUT.items() if not getattr(settings.about, key)
            ]:
                cautions.append(f"The plan does not state: {', '.join(missing)}. Ask for a plan that does.")
        return [*cautions, *filter(None, [lacking_confirmations(self._home, self._plan, self._member)])]

    def sections(self) -> list[Section]:
        """The page's tables, in order."""
        members = ("Site", "Hospital", "Declared images", "Fingerprint", "Confirmed here")
        return [
            Section("The study", self._study()),
            *([Section("What it means for a patient", self._privacy())] if self._member.trains else []),
            Section("This site's privacy budget", self._budget()),
            Section("What leaves this site", self._releases(), ("What", "Who can read it")),
            Section("Who takes part", self._members(), members),
            Section("Words on this page", self._glossary()),
        ]

    @cached_property
    def _guarantee(self) -> Guarantee:
        """This site's patients are protected by its own unit, whatever the other sites' data names."""
        of_plan = Guarantee.of(self._plan, unit_source=self._catalogue.unit_source)
        return replace(of_plan, unit=self._catalogue.unit)

    def _study(self) -> Rows:
        plan, settings, catalogue = self._plan, self._settings, self._catalogue
        models = ", ".join(dict.fromkeys(plan.model_of(group).name for group in plan.groups))
        kind = "One model for all hospitals" if settings.kind == "joint" else "One model per hospital"
        task = f"{kind} ({models}), {settings.rounds} rounds"
        if settings.survey:
            task = f"A survey that trains no model. It counts, and compares images through {models}"
        classes = f"{', '.join(settings.classes)} ({settings.task})."
        if self._member.unlabelled:
            classes += f" This site declares that it does not label {', '.join(self._member.unlabelled)}."
        train, val, test = (len(catalogue.split(split)) for split in ("train", "val", "test"))
        images = f"{train:,} for training, {val:,} for validation and {test:,} for testing."
        hosts = [str(consortium_of(self._home).gateway), *sorted(hosts_contacted(plan, self._member))]
        rows: Rows = [(title, getattr(settings.about, key) or _NOT_STATED) for key, title in _ABOUT.items()]
        rows += [
            (
                "Who enforces these",
                "They are the members' promises to each other. The software does not enforce them.",
            ),
            ("Task", f"{task}."),
            ("Classes", classes),
            ("Images here", " ".join([images, *["They are generated."] * catalogue.generated])),
            ("Connections", f"Outward only, to {', '.join(hosts)}."),
        ]
        if earlier := settings.ensemble.brought | settings.start_from:
            listed = ", ".join(f"{group}: {model[:12]}" for group, model in earlier.items())
            rows.append(
                ("Earlier models", f"{listed}. Their own studies' ε applies to their patients as well.")
            )
        return rows

    def _privacy(self) -> Rows:
        privacy, catalogue = self._settings.privacy, self._catalogue
        rows: Rows = [("Guarantee", " ".join(self._guarantee.sentences()))]
        if not privacy.enabled:
            return rows
        unit, left = catalogue.unit, self._account.committed(if_all_collude=True)
        epsilon_left = study_epsilon(left, privacy.delta)
        if left == self._account.committed():
            collusion = f"Still ε = {privacy.epsilon:g}, because this site adds all of its own noise."
        elif math.isfinite(epsilon_left):
            collusion = (
                f"ε = {epsilon_left:.3g} instead of {privacy.epsilon:g}. Each hospital adds only a part of "
                "the noise, and "
                "then only this hospital's own part would be left."
            )
        else:
            collusion = "No ε holds: together they can read this site's updates without noise."
        return [
            *rows,
            (
                "What ε means",
                f"Random noise makes all that leaves look much the same with or without any one {unit}'s data. "
                "ε (epsilon) limits the difference, and smaller is safer. δ (delta) allows for a chance "
                f"of 1 in {1 / privacy.delta:,.0f} that the limit fails. {_example(self._account.committed(), unit)}",
            ),
            (
                "What ε protects",
                f"One {unit}, of which this site has {len(set(catalogue.patients)):,}. "
                f"That is known from {catalogue.unit_source or 'the data'}.",
            ),
            ("If all others collude", collusion),
            (
                "What ε does not cover",
                "The site's declared sizes, the classes and the task, which findings it labels, how long it takes "
                "and whether it fails. Nor does it hide general findings, such as what a disease looks like.",
            ),
        ]

    def _budget(self) -> Rows:
        before, after = self._home.totals(), self._review.totals
        limit = (
            "The site sets no limit." if after.limit is None else f"The site's limit is ε = {after.limit:g}."
        )
        rows: Rows = [("So far", f"{before.in_words()}")]
        if not self._spends:
            return [*rows, ("This study", "This spends nothing.")]
        total, share = after.committed, after.share(after.committed)
        left = "" if share is None else f" {1 - share:.0%} of the budget would remain."
        if share is not None and (
            own := after.share(Total.of([self._account], Account.committed, after.renyi))
        ):
            left += f" That is room for {int((1 - share) / own):,} more like this one."
        per = f" per {after.unit}" if after.unit else ""
        against = f" It holds against {'; and against '.join(after.against)}." if after.against else ""
        return [
            *rows,
            (
                "With this study",
                f"All studies together: {bound_in_words(total.epsilon)}"
                + (f", δ = {total.delta:g}{per}.{against}" if math.isfinite(total.epsilon) else ".")
                + f" {limit}{left}",
            ),
            (
                "If all others collude",
                f"All studies together: {bound_in_words(after.if_all_collude.epsilon)}.",
            ),
            (
                "How it is counted",
                "Signing reserves all that the study may spend. What it does not use comes back when it ends. "
                "Each further study raises the total by less than its own ε, so go by the share that remains.",
            ),
        ]

    def _releases(self) -> Rows:
        plan, settings, member = self._plan, self._settings, self._member
        noised = "Noised" if settings.privacy.enabled else "EXACT"
        rows: Rows = [
            (
                "Its name, keys, declared sizes, ε spent, and a fingerprint of each update",
                "Whoever reads the ledger",
            )
        ]
        if member.trains and plan.group_of(member) in plan.training_groups:
            holders = "The member sites" if settings.kind == "joint" else f"The sites of {member.hospital}"
            if plan.hides_updates and not lacking_confirmations(self._home, plan, member):
                readers = (
                    f"{holders}, as a sum over at least {plan.min_hospitals} hospitals. The coordinator adds them up "
                    "and holds no key. Masks hide this site's own part even if the coordinator colludes with "
                    f"{plan.colluders} hospital{'s' * (plan.colluders > 1)}."
                )
            elif settings.encryption.enabled:
                readers = f"{holders}, as a sum. The coordinator adds them up and holds no key."
            else:
                readers = f"THE COORDINATOR, as they are not encrypted. {holders} get their sum."
            where = (
                "by the coordinator, once summed" if placement_of(self._plan).trusts_coordinator else "here"
            )
            if placement_of(plan).shares_noise:
                where = "by all hospitals together"
            how = f"noised {where}" if settings.privacy.enabled else "EXACT"
            updates = "" if settings.survey else ", and each round's change to the model"
            rows.append((f"Counts of each class, an average over the images{updates}, {how}", readers))
        if member.trains and settings.kind == "ensemble":
            protection = "Only ε protects" if settings.privacy.enabled else "NOTHING protects"
            rows += [
                (
                    "This hospital's model's scores on any images that a member chooses"
                    + (", and how near each is to this hospital's noised average" if plan.is_routed else ""),
                    "The member that asks. From the answers it can copy the model: a linear head exactly, after about "
                    "as many queries as the model has features. The limit of "
                    f"{settings.ensemble.query_budget:,} queries does not prevent that, so treat the model as known "
                    f"to every member. {protection} its patients.",
                ),
                (f"{noised} counts of correct answers on validation images", "Whoever reads the ledger"),
            ]
        if settings.kind == "ensemble":
            rows.append(
                (
                    "Secret shares of its images, to query other models"
                    + ", and of its model" * member.trains,
                    f"Nobody alone. {self._dealer_operator} runs the dealer, and together with one member could "
                    "read them. No ε covers that.",
                )
            )
        if member.trains and not settings.survey:
            rows.append(
                (
                    f"{noised} counts of how the model scored the test images",
                    "The coordinator and every member",
                )
            )
        return [*rows, ("On an error, a code without details", "The coordinator")]

    @property
    def _dealer_operator(self) -> str:
        return self._plan.dealer.operator if self._plan.dealer else "The coordinator"

    def _members(self) -> Rows:
        plan, home = self._plan, self._home

        def row(member: Member) -> tuple[str, ...]:
            name = member.name + " (added)" * (member in plan.added)
            size = f"{member.size:,}" if member.trains else "inference only"
            confirmed = (
                "this site" if member == self._member else "yes" if home.is_confirmed(member) else "NO"
            )
            return name, member.hospital, size, fingerprint_of(member), confirmed

        rows = [
            *map(row, plan.members),
            ("The coordinator", "", "", fingerprint_of(plan.coordinator), "on joining"),
        ]
        if plan.dealer and self._settings.kind == "ensemble":
            confirmed = "yes" if home.is_confirmed(plan.dealer) else "NO"
            rows.append(("The dealer", plan.dealer.operator, "", fingerprint_of(plan.dealer), confirmed))
        return rows

    def _glossary(self) -> Rows:
        dealer = (
            "A service that hands out random numbers, with which one hospital's model can score another's images "
            "while neither sees the other's. "
        )
        used = (
            f"{self._dealer_operator} runs it."
            if self._settings.kind == "ensemble"
            else "This study uses none."
        )
        return [
            ("Coordinator", "The server that runs the study's rounds and adds up what the sites send."),
            (
                "Ledger",
                "A shared record that shows any later change. Each site signs what it sent, so members can prove "
                "who did what. It holds no image, label or model.",
            ),
            ("Dealer", dealer + used),
            ("Collude", "To pool keys and records in order to learn more than the study allows."),
            ("Fingerprint", "A code that stands for a party's keys, or for one exact plan or message."),
        ]


def _example(releases: Splits, unit: str) -> str:
    found = math.ceil(100 * detection_rate(releases, false_alarms=0.01))
    if found >= 100:
        return f"At this ε, it may be possible to tell for certain which {unit}s were used."
    return (
        f"For example, suppose that someone knows all about one {unit}, and all the other data, and tries to tell "
        f"whether the study used that {unit}. A test that wrongly flags 1 in 100 of those not used finds at most "
        f"{found} in 100 of those that were."
    )
