"""Commands for a study that has run: predict, evaluate, calibrate, report, export, versions and audit."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, command
from fedward_core.errors import PlanError
from fedward_core.text import printable

if TYPE_CHECKING:
    from fedward.run import Run
    from fedward_core.settings import DataSettings


def add_commands(commands: Commands) -> None:
    parser = _with_a_model(command(commands, "predict", predict))
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument(
        "--balanced", action="store_true", help="decide as if all classes were equally common"
    )
    parser.add_argument(
        "--heat-maps", type=Path, metavar="FOLDER", help="draw each answer's evidence in a new folder"
    )

    parser = _with_a_model(command(commands, "evaluate", evaluate))
    parser.add_argument("data", metavar="DATA", help="a table, a folder of class folders, or an .npz")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="data.columns.*, data.aliases.*")
    parser.add_argument(
        "--by", action="append", default=[], metavar="COLUMN,...", help="also score these subgroups"
    )
    parser.add_argument(
        "--split", choices=("train", "val", "test"), help="score only this split; by default every row"
    )
    parser.add_argument(
        "--json", action="store_true", help="print JSON, and write no page unless --out names one"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the page to write; by default evaluation.html"
    )

    parser = _with_a_model(command(commands, "calibrate", calibrate), can_ignore_calibration=False)
    parser.add_argument("--positive", metavar="CLASS", help="the class to set a threshold for")
    goals = parser.add_mutually_exclusive_group()
    goals.add_argument("--sensitivity", type=share, metavar="SHARE", help="of its cases to find, such as 0.9")
    goals.add_argument("--specificity", type=share, metavar="SHARE", help="of the other cases to clear")
    goals.add_argument("--clear", action="store_true", help="forget the calibration and its threshold")

    parser = _as_a_site(command(commands, "report", report))
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default report.html in RUN")

    parser = _with_a_model(command(commands, "export", export))
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new folder")
    parser.add_argument("--round", type=int, help="a final, kept version other than the last")
    parser.add_argument(
        "--store", type=Path, metavar="FOLDER", help="from a home: a copy of the run's folder"
    )
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx")

    command(commands, "versions", versions).add_argument("folder", type=Path, metavar="RUN")

    parser = command(commands, "audit", audit)
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("--rpc", metavar="URL", help="also read the live chain at this address")
    parser.add_argument(
        "--home",
        type=Path,
        action="append",
        default=[],
        help="a site's home: check the block that it remembers",
    )


def predict(arguments: Namespace) -> None:
    """Classify images. An ensemble asks the other hospitals' models without showing them the images."""
    from fedward.predictions import refuse_to_overwrite
    from fedward.report.wording import count

    run = _run(arguments)
    refuse_to_overwrite(arguments.out, run.plan.settings.classes)
    predictions = run.predict(
        *arguments.images,
        model=arguments.model,
        balanced=arguments.balanced,
        calibrated=arguments.calibrated,
        heat_maps=arguments.heat_maps,
    )
    predictions.save(arguments.out)
    if predictions.calibration:
        print(printable(predictions.calibration.describe()))
    for image in predictions.flagged:
        print(
            f"No answer for {printable(str(image))}: it drives another hospital's model beyond the range of "
            "encrypted inference. Check what it shows."
        )
    answered = len(predictions.images) - len(predictions.flagged)
    print(
        f"Classified {count(answered, run.view.noun)} with the {arguments.model} model into {arguments.out}"
    )


def evaluate(arguments: Namespace) -> None:
    """Score a model on labelled data at a site, class by class and by subgroup. It spends no ε."""
    from fedward.report.html import refuse_to_overwrite

    data = _data_settings(arguments.data, arguments.overrides)
    page = arguments.out or (None if arguments.json else Path("evaluation.html"))
    if page:
        refuse_to_overwrite(page)
    evaluation = _run(arguments).evaluate(
        data,
        model=arguments.model,
        by=",".join(arguments.by),
        split=arguments.split,
        calibrated=arguments.calibrated,
    )
    if page:
        evaluation.save(page)
    if arguments.json:
        print(json.dumps(evaluation.as_dict(), indent=2))
    else:
        evaluation.print()
        print(f"Page: {page}")


def calibrate(arguments: Namespace) -> None:
    """Recalibrate a model on the site's validation images, and choose a threshold for one class.

    From then on predict, evaluate and export apply the result at this site.
    """
    from clients.calibration import clear_calibration
    from fedward.evaluation.result import print_calibration

    run = _run(arguments)
    if arguments.clear:
        clear_calibration(run.view.site(), arguments.model)
        print(f"The {arguments.model} model answers by the usual rule again.")
        return
    goals = {"sensitivity": arguments.sensitivity, "specificity": arguments.specificity}
    calibration, scores = run.calibrate(model=arguments.model, positive=arguments.positive, **goals)
    print_calibration(calibration, scores, run.plan.settings.classes, run.view.noun)


def report(arguments: Namespace) -> None:
    """Write the study's report, one HTML file. From a site's home it holds that site's exact results."""
    from fedward.report.terminal import print_results

    run = _run(arguments)
    path = run.report(arguments.out)
    print_results(run.view)
    print(f"Report: {path}")


def export(arguments: Namespace) -> None:
    """Write a final model as safetensors, with its preprocessing, classes and model card."""
    folder = _run(arguments).export(
        arguments.out,
        model=arguments.model,
        calibrated=arguments.calibrated,
        round=arguments.round,
        store=arguments.store,
        onnx=arguments.onnx,
    )
    print(f"Model: {folder}")


def versions(arguments: Namespace) -> None:
    """List a study's model versions, with their lineage and attestations."""
    from fedward.run import Run
    from fedward.tables import print_versions

    print_versions(Run(arguments.folder).versions())


def audit(arguments: Namespace) -> int:
    """Check a run against its ledger, with no secret key. Exits 1 and names whatever was altered."""
    from fedward.run import Run
    from fedward.tables import print_audit

    result = Run(arguments.folder).audit(rpc=arguments.rpc, homes=arguments.home)
    print_audit(result)
    return 0 if result.ok else 1


def _as_a_site(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder, or a site's home")
    parser.add_argument("--site", help="in a simulation, the site to act as; by default the first")
    parser.add_argument("--study", metavar="ID", help="in a home, the study; by default the last approved")
    return parser


def _with_a_model(parser: ArgumentParser, *, can_ignore_calibration: bool = True) -> ArgumentParser:
    _as_a_site(parser).add_argument(
        "--model",
        choices=("shared", "adapted", "alone"),
        default="shared",
        help="the study's model (the default), that model fitted to this site, or the site's own",
    )
    if can_ignore_calibration:
        parser.add_argument(
            "--uncalibrated",
            dest="calibrated",
            action="store_false",
            help="ignore what `fedward calibrate` chose",
        )
    return parser


def share(text: str) -> float:
    """A share as people type it: 0.9 or 90%. Argparse names this function in its error."""
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def _data_settings(path: str, overrides: list[str]) -> DataSettings:
    """Only the keys that `overrides` changes count as set, so that the site's own fill in the rest."""
    from fedward_core.settings import DataSettings

    if not overrides:
        return DataSettings(path=path)
    if others := [word for word in overrides if not word.lstrip("+").startswith(("data.", "config="))]:
        raise PlanError(f'"{others[0]}" has no effect on an evaluation. Give only data.* keys.')
    from fl_app.config import settings_from

    changed = settings_from(overrides).data.model_dump(exclude_defaults=True, exclude={"generated"})
    return DataSettings.parse(changed | {"path": path}, source="The command")


def _run(arguments: Namespace) -> Run:
    from fedward.run import Run

    return Run(arguments.folder, site=arguments.site, study=arguments.study)
