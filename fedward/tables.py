"""What `fedward versions` and `fedward audit` print."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedward_core.terminal import print_table
from fedward_core.text import printable

if TYPE_CHECKING:
    from contracts.audit import Audit
    from contracts.history import Version


def print_versions(versions: Iterable[Version]) -> None:
    """One row for each version."""

    def row(version: Version) -> list[str]:
        state = "final" if version.final else "refused" if version.refused else "not final"
        state += ", pruned" if version.pruned else ""
        sites = [", ".join(names) for names in (version.contributors, version.attested_by)]
        return [version.group, str(version.round), version.digest[:12], version.parent[:12], state, *sites]

    print_table(["group", "round", "id", "parent", "state", "trained by", "attested by"], map(row, versions))


def print_audit(audit: Audit) -> None:
    """What was proved, what was not, and the faults."""
    for title, lines in (("Proved", audit.proved), ("Not proved", audit.limits), ("FAULTS", audit.faults)):
        if lines:
            print(printable("\n  - ".join([f"{title}:", *lines])))
    print("The audit passed." if audit.ok else "The audit FAILED.")
