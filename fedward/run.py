"""A study's folder, as its users read and use it from Python."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from clients.home import Home
from clients.results import CurvePoint
from fedward.views import open_view
from fedward_core.errors import StudyError
from fedward_core.events import Event
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan
from fedward_core.settings import DataSettings
from fedward_core.summary import Summary

if TYPE_CHECKING:
    from clients.global_model import FinishedModel
    from clients.site import Site
    from contracts.audit import Audit
    from contracts.history import Version
    from fedward.evaluation.result import ModelEvaluation
    from fedward.predictions import Predictions
    from fedward.report.comparison import Comparison
    from fedward_core.fitting.decision import Calibration
    from fedward_core.scores.clinical import ClinicalScores


class Run:
    """A simulation's or a coordinator's run folder, or a site's home.

    `site` says which site of a simulation to act as; the default is the first. `study` says which of a home's
    studies to use, by its name or the start of its id; the default is the last approved that is no rehearsal.
    """

    def __init__(self, folder: Path | str, *, site: str | None = None, study: str | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.view = open_view(self.folder, site=site, study=study)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def plan(self) -> Plan:
        """The study's settings and members."""
        return self.view.plan

    @property
    def summary(self) -> Summary:
        """`summary.json`, typed."""
        return self.view.summary()

    @property
    def home(self) -> Home:
        """The home of the site that this object acts as."""
        return self.view.home

    def curves(self) -> dict[str, list[CurvePoint]]:
        """Each site's validation accuracy and loss by round. They are exact, so outside the guarantee."""
        return self.view.curves()

    def events(self) -> list[Event]:
        """The coordinator's log: each exchange's seconds and bytes, and the ε spent by then."""
        return self.view.events()

    def comparison(self, *, released: bool = False, elsewhere: bool = False) -> dict[str, Comparison]:
        """By hospital, the shared and adapted models beside training alone.

        It is exact where the folder holds sites' results. `released` gives what the coordinator sees instead.
        `elsewhere` gives a simulation's results on the other hospitals' patients.
        """
        from fedward.report.results import Results

        results = Results(self.view)
        if released:
            return {hospital: results.as_released(sites) for hospital, sites in results.hospitals.items()}
        return results.by_hospital(elsewhere=elsewhere)

    def predict(
        self,
        *paths: object,
        model: str = "shared",
        balanced: bool = False,
        calibrated: bool = True,
        heat_maps: Path | str | None = None,
    ) -> Predictions:
        """Classify image files, or the images under folders, with the `shared`, `adapted` or `alone` model.

        Arrays, tensors and Pillow images may take the place of paths, singly or in batches.
        `balanced` favours rare classes. `calibrated=False` ignores what `calibrate` chose. `heat_maps` names a new
        folder for a picture of each answer's evidence.
        """
        from fedward.predictions import predict

        return predict(
            self.view,
            paths,
            model=model,
            balanced=balanced,
            calibrated=calibrated,
            heat_maps=Path(heat_maps) if heat_maps else None,
        )

    def evaluate(
        self,
        data: Path | str | DataSettings,
        *,
        model: str = "shared",
        by: str | Sequence[str] = (),
        split: str | None = None,
        calibrated: bool = True,
    ) -> ModelEvaluation:
        """Score a model on labelled data, overall and `by` the table's columns. It spends no ε."""
        from fedward.evaluation.scoring import evaluate

        settings = data if isinstance(data, DataSettings) else DataSettings(path=str(data))
        columns = [name.strip() for name in by.split(",") if name.strip()] if isinstance(by, str) else by
        return evaluate(self.view, settings, model=model, by=columns, split=split, calibrated=calibrated)

    def calibrate(
        self,
        *,
        model: str = "shared",
        positive: str | None = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
    ) -> tuple[Calibration, ClinicalScores]:
        """Recalibrate a model on the site's validation images, and set a threshold for the class `positive`.

        `predict`, `evaluate` and `export` apply the result from then on. It comes with its figures on those images.
        """
        from fedward.answering import calibrate

        return calibrate(self.view, model, positive, sensitivity=sensitivity, specificity=specificity)

    def audit(self, *, rpc: str | None = None, homes: Sequence[Path | str] = ()) -> Audit:
        """Check the run against its ledger, and the ledger against the blocks that `homes` remember."""
        return self.view.audit(rpc=rpc, homes=[Path(home) for home in homes])

    def versions(self) -> list[Version]:
        """Every group's model versions, with lineage and attestations."""
        return self.view.versions()

    def model(
        self, round: int | None = None, *, store: Path | str | None = None
    ) -> tuple[str, FinishedModel]:
        """The id and the model of the site's group: the finished one, or the final version of `round`."""
        return self.view.model(round, store=self._copy_of_run(store))

    def report(self, out: Path | str | None = None) -> Path:
        """Write the HTML report, by default `report.html` in the folder."""
        from fedward.report.page import write_report

        return write_report(self.view, Path(out) if out else None)

    def export(
        self,
        out: Path | str,
        *,
        model: str = "shared",
        calibrated: bool = True,
        round: int | None = None,
        store: Path | str | None = None,
        onnx: bool = False,
    ) -> Path:
        """Write one of the site's models in a form that plain PyTorch loads."""
        from fedward.export.choice import choose
        from fedward.export.folder import export

        chosen = choose(self.view, model, calibrated=calibrated, round=round, store=self._copy_of_run(store))
        return export(self.view, chosen, Path(out), onnx=onnx)

    def connected(self) -> AbstractContextManager[Site]:
        """The site, able to reach the ledger and other hospitals. A simulation's are started for the block."""
        return self.view.connected()

    def _copy_of_run(self, store: Path | str | None) -> Path | None:
        if store is None:
            return None
        files = RunFolder(Path(store))
        if not files.exists() or files.plan().study_id != self.plan.study_id:
            raise StudyError(
                f'{store} is not a run of "{self.plan.settings.name}" ({self.plan.study_id[:12]}). '
                "Give --store a copy of the coordinator's folder for that study."
            )
        return Path(store)
