"""Commands for a study that has run: predict, report, export, versions and audit."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.commands import Commands, command

if TYPE_CHECKING:
    from fedward.run import Run


def add_commands(commands: Commands) -> None:
    parser = _as_a_site(command(commands, "predict", predict))
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument(
        "--balanced", action="store_true", help="decide as if all classes were equally common"
    )

    parser = _as_a_site(command(commands, "report", report))
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default report.html in RUN")

    parser = _as_a_site(command(commands, "export", export))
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

    run = _run(arguments)
    refuse_to_overwrite(arguments.out, run.plan.settings.classes)
    predictions = run.predict(*arguments.images, balanced=arguments.balanced)
    predictions.save(arguments.out)
    print(f"Classified {len(predictions.images):,} images into {arguments.out}")


def report(arguments: Namespace) -> None:
    """Write the study's report, one HTML file. From a site's home it holds that site's exact results."""
    from fedward.tables import print_results

    run = _run(arguments)
    path = run.report(arguments.out)
    print_results(run.view)
    print(f"Report: {path}")


def export(arguments: Namespace) -> None:
    """Write a final model as safetensors, with its preprocessing, classes and model card."""
    run = _run(arguments)
    print(
        f"Model: {run.export(arguments.out, round=arguments.round, store=arguments.store, onnx=arguments.onnx)}"
    )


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


def _run(arguments: Namespace) -> "Run":
    from fedward.run import Run

    return Run(arguments.folder, site=arguments.site, study=arguments.study)
