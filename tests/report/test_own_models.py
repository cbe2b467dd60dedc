"""A site's alone and adapted models stay at the site, and follow its images."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from clients import model_choice, own_models, scoring
from clients.results import Scored
from fedward import Run
from fedward_core.errors import RangeError
from fedward_core.folders import StudyFolder
from fedward_core.summary import ADAPTED, ALONE, BALANCED, FEDERATED

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture
def run(simulation, tmp_path):
    return Run(shutil.copytree(simulation.folder, tmp_path / "run"))


def test_they_are_neither_released_nor_where_a_site_serves_from(simulation):
    assert set(simulation.view.released().total.histograms) == {FEDERATED, BALANCED}
    assert {path.stem for path in (simulation.home.folder / "models").iterdir()} == {
        simulation.summary.models["all"]
    }
    assert own_models.own_model(simulation.view.site(), ADAPTED).provenance.epsilon is None


def test_only_the_shared_models_answers_are_offered_for_release_and_a_failed_fit_changes_nothing(
    run, monkeypatch
):
    with run.connected() as site:
        offered = scoring.score_test_split(site)
        assert set(offered) == {FEDERATED, BALANCED}
        assert {ALONE, ADAPTED} <= set(Scored.load(site.folder).probabilities)

        def diverge(*_):
            raise RangeError("It diverged.")

        monkeypatch.setattr(model_choice, "own_model", diverge)
        assert (scoring.score_test_split(site)[FEDERATED] == offered[FEDERATED]).all()
    assert '"no baseline"' in (run.home.folder / "log.jsonl").read_text()
    assert run.report().exists()


def test_a_dropped_patient_leaves_them(run):
    site = run.view.site()
    before, path = own_models.own_model(site, ALONE), own_models.path_for(site, ALONE)
    site = run.view.site()
    leaving = site.catalogue.split("train").records[0].patient
    smaller = replace(
        site.catalogue, records=tuple(r for r in site.catalogue.records if r.patient != leaving)
    )
    smaller.save(StudyFolder(site.folder).catalogue_file)
    assert not np.array_equal(
        own_models.own_model(run.view.site(), ALONE).state.weights, before.state.weights
    )
    assert not path.exists()
