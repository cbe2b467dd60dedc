"""Approving a plan in someone's name, and keeping the page that they approved."""

from datetime import UTC, datetime
from pathlib import Path

from clients import approval
from clients.home import Home
from clients.recovery import notice_restore
from deployment.site.approval_page import Signature, page_for
from deployment.site.history import signed_by
from deployment.site.preflight import check_plan_here
from deployment.site.setup import catalogue_for
from fedward_core.errors import FedwardError, PolicyError
from fedward_core.files import write_atomically
from fedward_core.plan import Plan
from fedward_core.store import digest_of

MAX_NAME_LENGTH = 200


def sign(home: Home, plan: Plan, approver: str) -> Path:
    """Check and approve `plan`, and return where its page is kept. Approving it again keeps the first page."""
    approver = " ".join(approver.split())
    if not 0 < len(approver) <= MAX_NAME_LENGTH:
        raise PolicyError(f"Give the approver's name and role, in at most {MAX_NAME_LENGTH} characters.")
    notice_restore(home, signed_by(home)[0])
    catalogue = catalogue_for(home, plan)
    check_plan_here(home, plan, catalogue)
    path = signed_page(home, plan)
    if path.exists() and home.files_of(plan.study_id).exists() and home.approved_plan(plan.study_id) == plan:
        approval.approve(home, plan, catalogue)
        return path
    # The page is kept first, so that no approval is ever without one.
    page = page_for(home, plan, catalogue).html(
        Signature(approver, f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")
    )
    write_atomically(path, page)
    try:
        approval.approve(home, plan, catalogue)
    except FedwardError:
        path.unlink()
        raise
    home.log(
        "signed", study=plan.study_id, plan=plan.digest, approver=approver, page=digest_of(page.encode())
    )
    return path


def signed_page(home: Home, plan: Plan) -> Path:
    """Where the approved page of this plan is kept. Each amendment has its own."""
    return home.study_folder(plan.study_id) / f"approval-{plan.digest[:12]}.html"
