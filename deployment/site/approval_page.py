"""The page that a privacy officer reads and signs, for a terminal and for a browser or printer."""

from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from clients import approval
from clients.home import Home
from deployment.link.cards import spelled
from deployment.site.approval_wording import Section, Wording
from fedward_core.data.catalogue import Catalogue
from fedward_core.files import write_atomically
from fedward_core.plan import Plan
from fedward_core.terminal import print_table
from fedward_core.text import printable


@dataclass(frozen=True)
class Signature:
    """Who approved a plan, and when."""

    approver: str
    time: str


@dataclass(frozen=True)
class ApprovalPage:
    """Everything on the page is text, whatever a plan or a name holds."""

    title: str
    fingerprint: str
    summary: list[str]
    """What the signature allows, in a few sentences."""
    cautions: list[str]
    """What is weaker or less complete than usual."""
    sections: list[Section]

    def print(self) -> None:
        """Show the page on the terminal. The plan's fingerprint comes last."""
        print(printable(self.title), end="\n\n")
        print_table(
            ("",), [(line,) for line in (*self.summary, *(f"CAUTION: {each}" for each in self.cautions))]
        )
        for section in self.sections:
            print(section.title)
            print_table(section.header, section.rows)
        print(f"Plan fingerprint: {self.fingerprint}")

    def html(self, signature: Signature | None = None) -> str:
        """One file that loads nothing. Without a signature it ends in lines to sign on."""
        templates = Environment(
            loader=PackageLoader("deployment.site", ""), autoescape=True, undefined=StrictUndefined
        )
        return templates.get_template("approval.html").render(page=self, signature=signature)

    def save(self, path: Path) -> None:
        """Write the page, to print and sign."""
        write_atomically(path, self.html())


def page_for(home: Home, plan: Plan, catalogue: Catalogue) -> ApprovalPage:
    """Refuses a plan that the site could not approve, so that nobody signs one."""
    review = approval.review_plan(home, plan, catalogue)
    wording = Wording(home, plan, review)
    kind = "Rehearsal" if plan.rehearsal else "Amended study" if plan.added else "Study"
    title = f'{kind} "{plan.settings.name}" at {", ".join(dict.fromkeys((review.member.name, review.member.hospital)))}'
    return ApprovalPage(
        title, spelled(plan.digest), wording.summary(), wording.cautions(), wording.sections()
    )
