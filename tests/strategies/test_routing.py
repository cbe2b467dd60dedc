"""An ensemble of centred heads that weighs its members anew for each image."""

import numpy as np
import pytest
from scipy.special import softmax

from clients.results import Outcome, Scored
from fedward.run import Run
from fedward_core.dp.schedule import Schedule
from fedward_core.mixture import Answers
from fedward_core.summary import ADAPTED, BALANCED, FEDERATED
from fedward_core.training import local
from fedward_core.training.inputs import Inputs
from tests.support.plans import plan_of
from tests.support.studies import run_study, site_of

pytestmark = pytest.mark.xdist_group("routing")
HEADS = (
    "kind=ensemble",
    "study=heads",
    "model.name=lenet",
    "model.pretrained=false",
    "model.image_size=28",
    "model.int8=false",
)
SKEWED = ("partition.by=dirichlet", "partition.alpha=0.2", "partition.hospitals=3", "data.generated=900")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_study(
        tmp_path_factory.mktemp("routed"),
        *HEADS,
        *SKEWED,
        "rounds=10",
        "privacy.enabled=false",
        "report.baseline=true",
    )


def test_encrypted_answer_is_the_members_weighed_by_distance_from_their_centres(run):
    site = site_of(run)
    images, finished = (
        site.catalogue.split("test").images,
        [Run(run, site=f"hospital-{n}").model()[1] for n in (1, 2, 3)],
    )
    models = [each.classifier(run) for each in finished]
    inputs = Inputs(models[0], images, run)
    features = inputs.take(np.arange(len(images))).numpy()
    distances = np.array([np.square(features - each.state.centre).sum(1) for each in finished])
    shares = softmax(-distances / 0.03, 0) * np.array(Outcome.load(site.folder).weights)[:, None]
    expected = sum(
        share[:, None] * local.predict(model, inputs) for share, model in zip(shares, models, strict=True)
    )
    scored = Scored.load(site.folder)
    np.testing.assert_allclose(scored.probabilities[FEDERATED], expected / shares.sum(0)[:, None], atol=2e-3)
    assert np.ptp(shares / shares.sum(0), axis=1).max() > 0.2
    np.testing.assert_allclose(scored.probabilities[ADAPTED].sum(1), 1, atol=1e-5)
    assert Scored.load(site.folder, elsewhere=True).probabilities[ADAPTED].size
    assert Run(run).audit().ok


def test_member_without_weight_has_no_say_however_near():
    answers = Answers(
        np.array([[[1.0, 0]], [[0, 1]], [[np.nan, np.nan]]]), np.array([[0], [np.log(3)], [1e6]])
    )
    np.testing.assert_allclose(answers.mixed((0.5, 0.5, 0)), [[0.25, 0.75]])


def test_noisy_centres_route_less():
    def temperature(*settings, size):
        return Schedule(plan_of(*HEADS, *settings, sizes=[size] * 3)).routing_temperature(1536)

    assert temperature("privacy.enabled=false", size=70) == 0.03
    assert 0.03 < temperature(size=2000) < 0.05
    assert temperature(size=70) > 0.5


def test_only_heads_on_the_same_features_are_routed():
    assert plan_of(*HEADS).is_routed
    for change in (
        "ensemble.routing=false",
        "model.centre=false",
        "ensemble.models=[{name:lenet},{name:net}]",
    ):
        assert not plan_of(*HEADS, change).is_routed


def test_balanced_rule_goes_by_the_classes_of_all_the_hospitals(run):
    sites = [site_of(run, index) for index in range(3)]
    counts = np.bincount(np.concatenate([site.catalogue.split("val").labels for site in sites]))
    for site in sites:
        probabilities = Scored.load(site.folder).probabilities
        expected = probabilities[FEDERATED] / counts
        np.testing.assert_allclose(
            probabilities[BALANCED], expected / expected.sum(1, keepdims=True), atol=1e-6
        )


def test_report_says_that_the_weights_shift_and_shows_each_hospitals_member(run):
    page = Run(run).report().read_text()
    assert "whose images are like it" in page
    assert all(each.accuracy.own for each in Run(run).comparison().values())
