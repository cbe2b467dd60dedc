"""`fedward cache`: see and delete the features that are kept of images."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, command, family
from fedward_core.errors import DataError, FedwardError

if TYPE_CHECKING:
    from fedward_core.training.feature_store import FeatureStore


def add_commands(commands: Commands) -> None:
    actions = family(commands, "cache", "See or delete the features that are kept of images.")
    for run in (show, remove, clear):
        parser = command(actions, run.__name__, run)
        if run is remove:
            parser.add_argument("data", type=Path, help="a table, a folder, an archive or one image")
        parser.add_argument("--home", type=Path, help="a site's home; without it, the cache of simulations")


def show(arguments: Namespace) -> None:
    """Say where the cache is, and how much space each folder of images takes in it."""
    from fedward_core.text import printable, size
    from fedward_core.training.feature_store import size_limit

    store = _store(arguments)
    sizes = store.bytes_by_source()
    print(f"{store.folder} holds {size(sizes.total())}, and is kept under {size(size_limit())}.")
    for source, taken in sizes.most_common(20):
        print(f"{size(taken):>10}  {printable(source)}")


def remove(arguments: Namespace) -> None:
    """Delete the features of one data set's images, also if the images have moved or are gone."""
    place = arguments.data
    keys, files = _contents(place)
    names = {str(name) for file in files for name in (file.absolute(), file.resolve())}
    inside = (f"{place.absolute()}/", f"{place.resolve()}/")
    count = _store(arguments).remove(
        lambda key, file: key in keys or file in names or file.startswith(inside)
    )
    if not count and not keys:
        raise DataError(
            f"No images can be read from {place}, and the cache has none from there. "
            "Name a folder that `fedward cache show` lists."
        )
    print(f"Deleted the features of {count:,} images.")


def clear(arguments: Namespace) -> None:
    """Delete all features."""
    print(f"Deleted the features of {_store(arguments).remove(lambda *_: True):,} images.")


def _store(arguments: Namespace) -> FeatureStore:
    from clients.home import Home, shared_cache
    from fedward_core.training.feature_store import FeatureStore

    return FeatureStore(Home(arguments.home).cache if arguments.home else shared_cache())


def _contents(place: Path) -> tuple[set[str], set[Path]]:
    """The fingerprints of the images that can still be read there, and the files that the data names."""
    from fedward_core.data.images import files_of, fingerprint
    from fedward_core.data.sources import survey_data
    from fedward_core.settings import DataSettings

    images, keys = [str(place)], set()
    with suppress(FedwardError):
        images += [record.image for record in survey_data(DataSettings(path=str(place))).catalogue.records]
    for image in images:
        with suppress(FedwardError):
            keys.add(fingerprint(image))
    return keys, {file for image in images for file in files_of(image)}
