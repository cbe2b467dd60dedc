"""The sizes on a site's card, which are public. Either the operator chooses them, or they are noised and charged."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from clients.budget.accounts import DECLARED_SIZES, Account, Allowance
from clients.home import Home
from fedward_core.data.catalogue import SPLITS, Catalogue
from fedward_core.dp.accounting import calibrate
from fedward_core.dp.mechanism import Mechanism
from fedward_core.encoding import SIZE_MARGIN
from fedward_core.errors import DataError
from fedward_core.files import is_present, write_atomically
from fedward_core.schema import Schema

EPSILON = 1.0
IMAGES_PER_PATIENT = 4
"""The most that one patient adds to a noised count."""
INFERENCE_HELD_OUT = 100
"""What a member for inference only declares. It spends nothing, so its figure cannot come from its data."""
_SAVED = "declared-sizes.json"


class DeclaredSizes(Schema):
    """`Member.size` and `Member.held_out`."""

    format: Literal[1] = 1
    size: int
    held_out: int


def chosen_sizes(home: Home, size: int) -> DeclaredSizes:
    """The operator's `size`, with a bound on the other splits that follows from the settings and not from the data."""
    data = home.settings.data
    share = max(data.val_fraction, data.test_fraction) / (1 - data.val_fraction - data.test_fraction)
    return DeclaredSizes(size=size, held_out=min(_up_to_tens(2 * share * size + 20), 10**9))


def noised_sizes(home: Home, catalogue: Catalogue) -> DeclaredSizes:
    """Noised counts. They are drawn and charged once in a home's life, and every later card repeats them."""
    path = home.folder / _SAVED
    if not is_present(path):
        write_atomically(path, _draw(home, catalogue).model_dump_json())
    sizes = DeclaredSizes.model_validate_json(path.read_bytes())
    if len(catalogue.split("train")) > SIZE_MARGIN * sizes.size:
        raise DataError(
            f"The site's noised size, {sizes.size:,}, is too low for its {len(catalogue.split('train')):,} training "
            "images: the data has grown, or its patients have many images each. Choose a round figure with --size."
        )
    return sizes


def _draw(home: Home, catalogue: Catalogue) -> DeclaredSizes:
    policy = home.settings.policy
    most = 1 if catalogue.unit == "image" else IMAGES_PER_PATIENT
    epsilon = min(EPSILON, policy.max_epsilon_per_study)
    mechanism = replace(calibrate(Mechanism(1, 0), epsilon=epsilon, delta=policy.max_delta), clip=most)
    noise = mechanism.noise_multiplier
    # Nobody is in two splits, so the three counts together cost what one does.
    paid = Allowance("all", noise, 1, steps=1, noise_if_all_collude=noise, used=1)
    account = Account(DECLARED_SIZES, catalogue.unit, policy.max_delta, (paid,), "finished")
    home.budget.spend(account, limit=policy.max_epsilon_total, delta=policy.max_delta)

    counts = [np.minimum(np.bincount(catalogue.split(split).patients), most).sum() for split in SPLITS]
    train, val, test = map(float, mechanism.add_noise(np.array(counts, float)))
    # Approval refuses figures that are too low for the data, so both lean high where the noise matters.
    deviation = noise * most
    sizes = DeclaredSizes(
        size=_up_to_tens(max(train, 2 * deviation)),
        held_out=_up_to_tens(1.2 * max(val, test, 0) + 5 * deviation),
    )
    home.log("noised sizes", epsilon=epsilon, size=sizes.size, held_out=sizes.held_out)
    return sizes


def _up_to_tens(count: float) -> int:
    return 10 * math.ceil(count / 10)
