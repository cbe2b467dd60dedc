"""`fedward site check`: everything that could stop a study at this site, each with its remedy."""

import shutil
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from clients import approval
from clients.home import Home
from clients.inspections import Inspector
from clients.recovery import notice_restore
from clients.results import Outcome
from clients.standing import standing_of
from deployment.link import certificates
from deployment.link.greetings import VERSION, Greeting
from deployment.site import setup
from deployment.site.history import signed_by
from deployment.site.uplink import uplink
from fedward_core.data.catalogue import Catalogue
from fedward_core.data.problems import refuse
from fedward_core.errors import BudgetError, FedwardError, PolicyError, StudyError
from fedward_core.plan import Plan
from fedward_core.settings import ModelSettings
from fedward_core.unit import is_narrower

MIN_FREE_BYTES = 2**30
MIN_VALIDITY = timedelta(days=30)


@dataclass(frozen=True)
class CheckResult:
    """What one check found: all is well, or what to mend."""

    topic: str
    ok: bool
    text: str


def check_site(home: Home) -> Iterator[CheckResult]:
    """Every check runs, whatever the others found."""
    checks = {topic: partial(check, home) for topic, check in _CHECKS.items()}
    for study in home.studies():
        is_open = standing_of(home, home.approved_plan(study)) == "open"
        if is_open and Outcome.load(home.study_folder(study)) is None:
            checks[f"study {study[:12]}"] = partial(_study, home, study)
    for topic, check in checks.items():
        try:
            yield CheckResult(topic, True, check())
        except (FedwardError, OSError) as error:
            yield CheckResult(topic, False, str(error))


def check_plan_here(home: Home, plan: Plan, catalogue: Catalogue) -> None:
    """The policy comes first, as building a model may download its weights."""
    from clients.local_data import earlier_model
    from clients.site import Site
    from fedward_core.feasibility import check_plan

    member = approval.check(home, plan, catalogue)
    home.settings.policy.check(plan, member, weights=home.weights)
    check_plan(plan, home.weights)
    if plan.group_of(member):
        earlier_model(Site(home, plan))


def _secrets(home: Home) -> str:
    for path in (home.folder, home.folder / "identity.json", home.folder / certificates.KEY_FILE):
        if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise StudyError(f"Other users have access to {path}. Run chmod go-rwx on it.")
    return "Only their owner can read them."


def _disk(home: Home) -> str:
    if (free := shutil.disk_usage(home.folder).free) < MIN_FREE_BYTES:
        raise StudyError(f"{home.folder} has {free / 2**20:,.0f} MiB free. Make it 1 GiB or more.")
    return f"{free / 2**30:,.0f} GiB free."


def _data(home: Home) -> str:
    plans = map(home.approved_plan, home.studies())
    training = [plan.member(home.settings.name).trains and not plan.rehearsal for plan in plans]
    if training and not any(training) and not setup.names_data(home):
        return "None is named, and no approved study needs any."
    catalogue = setup.own_catalogue(home)
    inspector = Inspector(
        ModelSettings.parse({"decoding": 2, "input": catalogue.input}, source="The data"), home.cache
    )
    refuse(inspector.inspect_catalogue(catalogue).problems)
    found = f"{len(catalogue):,} images of {', '.join(catalogue.classes)}, which all decode."
    if is_narrower(catalogue.unit, home.settings.policy.narrowest_unit):
        raise PolicyError(
            f"{found} But ε could protect only one {catalogue.unit}, so studies would be refused. Name each image's "
            f"patient in the data, or accept that with policy.narrowest_unit: {catalogue.unit} in site.yaml."
        )
    return f"{found} ε protects one {catalogue.unit}."


def _budget(home: Home) -> str:
    notice_restore(home, signed_by(home)[0])
    totals = home.totals()
    if totals.share(totals.spent) == 1:
        raise BudgetError(f"{totals.in_words()} policy.max_epsilon_total allows no further study.")
    return totals.in_words()


def _certificates(home: Home) -> str:
    own = certificates.time_left(certificates.certificate_in(home.folder))
    theirs = certificates.time_left(setup.consortium_of(home).certificate)
    if own < MIN_VALIDITY:
        raise StudyError(
            f"The site's has {own.days} days left. Send a card from `fedward site card --renew`."
        )
    if theirs < MIN_VALIDITY:
        raise StudyError(
            f"The coordinator's has {theirs.days} days left. Ask for `fedward coordinator renew`."
        )
    return f"Valid for {min(own, theirs).days:,} more days."


def _coordinator(home: Home) -> str:
    with uplink(home) as link:
        theirs = link.greet(Greeting()).version
    if theirs != VERSION:
        raise StudyError(f"It runs {theirs}, and this site {VERSION}. Install the same versions.")
    return f"{link.route} knows this site, and also runs {VERSION}."


def _study(home: Home, study: str) -> str:
    plan = home.approved_plan(study)
    check_plan_here(home, plan, setup.catalogue_for(home, plan))
    return f'"{plan.settings.name}" fits the policy and the budget, and its models can be built.'


_CHECKS: dict[str, Callable[[Home], str]] = {
    "secrets": _secrets,
    "disk": _disk,
    "data": _data,
    "budget": _budget,
    "certificates": _certificates,
    "coordinator": _coordinator,
}
