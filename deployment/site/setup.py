"""What a site's administrator does before a study: make the home, join a consortium, and read the data."""

from pathlib import Path

from clients.declared_sizes import INFERENCE_HELD_OUT, chosen_sizes, noised_sizes
from clients.home import Home, SiteSettings
from deployment.link import certificates
from deployment.link.cards import Consortium, SiteCard
from deployment.link.plans import cached_plan
from fedward_core.data.catalogue import Catalogue
from fedward_core.errors import DataError, PolicyError, StudyError
from fedward_core.plan import Plan
from fedward_core.settings import DataSettings

_CONSORTIUM = "consortium.json"


def create_home(folder: Path, settings: SiteSettings) -> Home:
    """A new home, with its TLS key."""
    home = Home.create(folder, settings)
    certificates.make_key(home.folder)
    return home


def open_home(folder: Path) -> Home:
    """A real site's home. A simulation's is refused."""
    home = Home(folder.resolve())
    if home.settings.simulated:
        raise StudyError(f"{folder} belongs to a simulation. Make a home with `fedward site init`.")
    return home


def join(home: Home, consortium: Consortium) -> None:
    """A home calls one coordinator at a time. Its budget and models carry over to the next."""
    consortium.save(home.folder / _CONSORTIUM)
    home.log("joined", coordinator=consortium.party.address, gateway=str(consortium.gateway))


def has_joined(home: Home) -> bool:
    """Whether the site has chosen a coordinator."""
    return (home.folder / _CONSORTIUM).exists()


def consortium_of(home: Home) -> Consortium:
    """The coordinator that the site calls."""
    if not (path := home.folder / _CONSORTIUM).exists():
        raise StudyError(f"{home.folder} has joined no consortium. See `fedward site join`.")
    return Consortium.load(path)


def card_of(home: Home, size: int | None, *, held_out: int | None = None, trains: bool) -> SiteCard:
    """The site's signed card. Without a `size`, a site that trains declares noised counts, and pays for them once."""
    is_noised = trains and size is None
    has_data = names_data(home) or is_noised
    catalogue = _read(home, own_data(home), labelled=False) if has_data else Catalogue((), ())
    sizes = noised_sizes(home, catalogue) if is_noised else chosen_sizes(home, size or 0)
    if held_out is None:
        held_out = sizes.held_out if trains else INFERENCE_HELD_OUT * names_data(home)
    party = home.card(
        sizes.size, held_out=held_out, trains=trains, unit=catalogue.unit if catalogue else None
    )
    certificate = certificates.certificate_in(home.folder)
    return SiteCard(party=party, certificate=certificate).signed(home.identity)


def approved_plans(home: Home) -> list[Plan]:
    """The approved plans of the present consortium, oldest first. It learns nothing of the site's others."""
    coordinator = consortium_of(home).party
    plans = (cached_plan(home.files_of(study).plan_file) for study in home.studies())
    return [plan for plan in plans if plan.coordinator == coordinator]


def read_plan(home: Home, path: Path) -> Plan:
    """A plan from a file, if the site's own coordinator issued it."""
    plan = Plan.load(path)
    if plan.coordinator != consortium_of(home).party:
        raise PolicyError(
            f"{path} names another coordinator's keys than the consortium that this site joined. "
            "Do not approve it, or first use `fedward site join`."
        )
    return plan


def catalogue_for(home: Home, plan: Plan) -> Catalogue:
    """The images that the study uses here. A rehearsal never reads `data` in site.yaml."""
    member, classes = plan.member(home.settings.name), plan.settings.classes
    if (frozen := home.files_of(plan.study_id).catalogue_file).exists():
        return Catalogue.load(frozen)
    if plan.rehearsal:
        data = DataSettings.parse({"generated": member.size}, source="The rehearsal")
        return _read(home, data, plan)
    if not member.trains and not names_data(home):
        return Catalogue(classes, (), task=plan.settings.task)
    data = own_data(home)
    undeclared = sorted(set(data.unlabelled) - set(member.unlabelled))
    if undeclared and plan.settings.task == "multilabel":
        raise PolicyError(
            f"This site does not label {', '.join(undeclared)}, but its card in the plan does not say so. "
            "Send a new card, and ask for a new plan."
        )
    return _read(home, data.model_copy(update={"unlabelled": member.unlabelled}), plan)


def names_data(home: Home) -> bool:
    """Whether site.yaml names any images."""
    data = home.settings.data
    return any((data.path, data.medmnist, data.generated))


def own_catalogue(home: Home) -> Catalogue:
    """The site's images, with the classes and task that the data itself shows."""
    return _read(home, own_data(home))


def own_data(home: Home) -> DataSettings:
    """`data` in site.yaml, with its paths made absolute."""
    data = home.settings.data
    if not names_data(home):
        raise DataError(f"The site names no images. Set data.path in {home.folder / 'site.yaml'}.")
    # Relative to the file that names them, whatever the working directory.
    written = {"path": data.path, "root": data.root}
    return data.model_copy(
        update={key: str(home.folder / Path(path).expanduser()) for key, path in written.items() if path}
    )


def _read(home: Home, data: DataSettings, plan: Plan | None = None, *, labelled: bool = True) -> Catalogue:
    from fedward_core.data.sources import read_catalogue

    return read_catalogue(
        data,
        classes=plan.settings.classes if plan else (),
        task=plan.settings.task if plan else None,
        input=plan.settings.model.input if plan else None,
        labelled=labelled,
        scratch=home.folder / "generated",
        seed=int(home.identity.address[-8:], 16),
    )
