import shutil

import pytest

from fedward import Run
from tests.support.hospitals import SCRIPT, hospital_table
from tests.support.studies import HEAD, run_study


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joint")
    overrides = (f"data.path={hospital_table(folder)}", f"name={SCRIPT}", "rounds=4", "report.baseline=true")
    return Run(run_study(folder, *HEAD, *overrides, "report.tensorboard=true", "privacy.epsilon=30"))


@pytest.fixture(scope="session")
def coordinator(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("coordinator") / "run"
    return Run(shutil.copytree(simulation.folder, folder, ignore=shutil.ignore_patterns("sites")))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report or an evaluation. Checks that it asked for nothing, ran nothing and fits any screen."""
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    path = tmp_path / "report.html"

    def open_report(run):
        page.goto((run.report(path) if isinstance(run, Run) else run.save(path)).as_uri())
        assert page.locator("script, img, a:not([href^='#'])").count() == 0
        assert not {"nan", "None", "nan%"} & set(page.inner_text("main").split())
        for width in (360, 800, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_report
    page.close()
    assert set(requests) == {path.as_uri()}
    assert not complaints
