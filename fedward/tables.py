"""What the commands print when they end."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedward_core.guarantee import Guarantee
from fedward_core.terminal import print_table
from fedward_core.text import duration, printable

if TYPE_CHECKING:
    from contracts.audit import Audit
    from contracts.history import Version
    from fedward_core.summary import Figures, Summary


def print_summary(summary: "Summary") -> None:
    rows = [
        (
            "Status",
            f"{summary.status} after {summary.rounds_completed} rounds, in {duration(summary.seconds)}",
        )
    ]
    for title, figures in (("Test", summary.test), ("Test, balanced rule", summary.test_balanced_rule)):
        if figures:
            rows.append(
                (title, ", ".join(_figure(figures, key) for key in ("accuracy", "balanced_accuracy", "auc")))
            )
    if summary.test:
        kind = (
            "exact, so outside the privacy guarantee" if summary.test.exact else "as the sites released them"
        )
        rows.append(("", f"{summary.test.images:,.0f} {'generated ' * summary.generated_data}images; {kind}"))
    privacy = summary.privacy
    guarantee = Guarantee(privacy.epsilon, privacy.delta, privacy.unit)
    rows.append(
        ("Privacy", guarantee.short() + (f"; privacy.noise={privacy.noise}" if privacy.noise else ""))
    )
    if guarantee.warning:
        rows.append(("", guarantee.warning))
    if summary.ensemble:
        weights = summary.ensemble.weights
        rows.append(
            ("Ensemble weights", ", ".join(f"{name} {weight:.2f}" for name, weight in weights.items()))
        )
    print_table(["", ""], rows)


def print_versions(versions: Iterable["Version"]) -> None:
    def row(version: "Version") -> list[str]:
        state = "final" if version.final else "refused" if version.refused else "not final"
        state += ", pruned" if version.pruned else ""
        sites = [", ".join(names) for names in (version.contributors, version.attested_by)]
        return [version.group, str(version.round), version.digest[:12], version.parent[:12], state, *sites]

    print_table(["group", "round", "id", "parent", "state", "trained by", "attested by"], map(row, versions))


def print_audit(audit: "Audit") -> None:
    for title, lines in (("Proved", audit.proved), ("Not proved", audit.limits), ("FAULTS", audit.faults)):
        if lines:
            print(printable("\n  - ".join([f"{title}:", *lines])))
    print("The audit passed." if audit.ok else "The audit FAILED.")


def _figure(figures: "Figures", key: str) -> str:
    value, interval = getattr(figures, key), figures.intervals.get(key)
    style = ".3f" if key == "auc" else ".1%"
    text = "withheld" if value is None else format(value, style)
    return f"{key.replace('_', ' ')} {text}" + (
        f" ({interval[0]:{style}} to {interval[1]:{style}})" if interval else ""
    )
