"""The sizes on a card are the operator's choice, or noised and charged."""

from dataclasses import replace

import numpy as np
import pytest

from clients import declared_sizes
from clients.declared_sizes import IMAGES_PER_PATIENT, chosen_sizes, noised_sizes
from fedward_core.data.catalogue import Catalogue
from fedward_core.dp import randomness
from fedward_core.dp.accounting import epsilon_of
from fedward_core.dp.mechanism import Mechanism
from fedward_core.errors import BudgetError, DataError
from tests.support.homes import GRADIENTS


def with_patients(catalogue, patients, images_each=1):
    more = [replace(catalogue.records[0], patient=f"more {n}") for n in range(patients)] * images_each
    return replace(catalogue, records=(*catalogue.records, *more))


def test_sizes_are_charged_once_and_leave_room_for_five_studies(desk):
    first = noised_sizes(desk.home, desk.catalogue)
    assert {noised_sizes(desk.home, with_patients(desk.catalogue, more)) for more in range(20)} == {first}
    assert desk.home.totals().spent.epsilon == pytest.approx(1, abs=0.01)
    assert first.held_out >= desk.catalogue.held_out
    assert desk.home.budget.spent() == {}
    for _ in range(5):
        desk.approve(*GRADIENTS)


def test_one_patient_moves_the_size_by_no_more_than_its_noise_covers(desk, monkeypatch):
    def drawn(catalogue, deviations):
        monkeypatch.setattr(randomness, "gaussian", lambda count, *_: np.full(count, float(deviations)))
        return declared_sizes._draw(desk.home, catalogue).size

    monkeypatch.setattr(declared_sizes, "_up_to_tens", round)
    desk.set_policy(max_epsilon_total=None)
    large = with_patients(desk.catalogue, 100)
    crowded = replace(large, records=(*large.records, *[replace(large.records[0], patient="one more")] * 50))
    assert drawn(crowded, 0) - drawn(large, 0) == IMAGES_PER_PATIENT
    deviation = (drawn(large, 1000) - drawn(large, 0)) / 1000
    assert epsilon_of([Mechanism(1, deviation / IMAGES_PER_PATIENT)], 1e-5) == pytest.approx(1, abs=0.01)
    assert desk.home.totals().spent.summed == pytest.approx(4, abs=0.01)


def test_size_that_cannot_be_paid_for_or_is_far_too_low_is_refused(desk):
    desk.set_policy(max_epsilon_total=0.5)
    with pytest.raises(BudgetError):
        noised_sizes(desk.home, desk.catalogue)
    desk.set_policy(max_epsilon_total=24)
    with pytest.raises(DataError, match="--size"):
        noised_sizes(desk.home, with_patients(desk.catalogue, 10, images_each=200))


def test_chosen_sizes_cost_nothing(desk):
    assert chosen_sizes(desk.home, 700).held_out == 320
    assert not desk.home.budget.accounts()


def test_member_for_inference_only_scores_no_more_images_than_it_declared(desk):
    plan = desk.approve(plan=desk.plan("kind=ensemble", card=desk.home.card(0, held_out=1, trains=False)))
    assert Catalogue.load(desk.home.files_of(plan.study_id).catalogue_file).held_out == 1
