import numpy as np
import pytest

from fedward_core.training import linear_head, local
from fedward_core.training.local import gradient_sum
from tests.support.examples import awaken, examples_for, model_of

PATIENTS = np.repeat(np.arange(12), [1, 3, 1, 2, 5, 1, 1, 2, 1, 1, 1, 1])


@pytest.fixture(params=[False, True], ids=["bias", "centred"])
def head(request, tmp_path, monkeypatch):
    monkeypatch.setattr(linear_head, "BLOCK_ROWS", 8)
    model = awaken(model_of("lenet", train="head", image_size=16, centre=request.param))
    return model, examples_for(model, tmp_path, len(PATIENTS), patients=PATIENTS)


def test_closed_form_is_the_tapes_sum_as_the_sample_and_centre_change(head, monkeypatch):
    model, examples = head
    for patients, clip, centre in [
        (None, 0.8, 0),
        (None, 0.8, 0.1),
        ([1, 4, 7], 0.8, 0.1),
        (None, None, 0.1),
    ]:
        if model.settings.centre:
            model.set_centre(np.full(128, centre))
        closed = gradient_sum(model, examples, patients, clip=clip, augment=False)
        with monkeypatch.context() as patch:
            patch.setattr(local, "is_linear_head", lambda _: False)
            assert np.allclose(
                closed, gradient_sum(model, examples, patients, clip=clip, augment=False), atol=2e-4
            )
        assert closed.any()


def test_removing_a_patient_moves_the_sum_by_just_under_the_clip(head):
    whole = gradient_sum(*head, None, clip=0.01, augment=False)
    for patient in range(12):
        rest = gradient_sum(*head, np.delete(np.arange(12), patient), clip=0.01, augment=False)
        assert 0.0099 < np.linalg.norm(whole - rest) <= 0.01


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_patient_whose_features_are_not_finite_contributes_zero(head, poison, monkeypatch):
    model, examples = head
    without = gradient_sum(model, examples, np.arange(1, 12), clip=1, augment=False)
    features = examples.inputs.take(np.arange(len(PATIENTS)))
    features[0, 3] = poison
    monkeypatch.setattr(examples.inputs, "take", lambda rows: features[rows])
    assert np.allclose(gradient_sum(model, examples, None, clip=1, augment=False), without, atol=1e-6)
