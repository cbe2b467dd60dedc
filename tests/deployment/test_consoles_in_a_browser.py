"""Both consoles in Chromium, through a whole study. Screenshots of each page are left in the test's folder."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from deployment.site import confirming
from tests.support.deployment import SITES, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

PATIENCE = 150
HOSTILE = "<img src=x onerror=alert(1)>\"'{{7*7}}"
SMALL = "model.name=lenet\nensemble.models=[]\nkind=joint\nrounds=2\nreport.baseline=false"
expect.set_options(timeout=PATIENCE * 1000)


class Console:
    """One party's console in a tab. It notes every request, complaint and dialog."""

    def __init__(self, browser, consortium, party, shots):
        line = "coordinator console hub" if party == "hub" else "site console home"
        self.address, self.party, self.shots = consortium.fedward(party, line).strip(), party, shots
        self.page, self.faults = browser.new_page(), []
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.on(
            "request", lambda each: each.url.startswith(self.address) or self.faults.append(each.url)
        )
        self.page.on("console", lambda each: self.faults.append(each.text))
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", self.faults.append)
        self.page.goto(self.address)

    def tab_to(self, pattern, tags):
        """Move the focus by keyboard alone, to the control whose text or label matches."""
        read = "(e => [e.tagName, (e.labels?.[0] ?? e).innerText.trim()])(document.activeElement)"
        for _ in range(60):
            self.page.keyboard.press("Tab")
            tag, label = self.page.evaluate(read)
            if tag in tags and re.match(pattern, label):
                return
        raise AssertionError(f"The keyboard does not reach {pattern}.")

    def press(self, name):
        self.tab_to(f"{name}$", ("A", "BUTTON"))
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def type(self, label, text):
        self.tab_to(label, ("INPUT", "TEXTAREA"))
        self.page.keyboard.press("Control+A")
        self.page.keyboard.insert_text(text)

    def shows(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def card(self, study):
        return self.page.locator("article", has=self.page.get_by_role("heading", name=study, exact=True))

    def look(self, name):
        for width in (360, 1280):
            self.page.set_viewport_size({"width": width, "height": 700})
            self.page.wait_for_timeout(100)
            self.page.screenshot(
                path=self.shots / f"{self.party}-{name}-{width}.png", full_page=True, caret="initial"
            )
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width, name
        assert all(frame.locator("img").count() == 0 for frame in self.page.frames)
        assert not re.search(r"\b(None|nan)\b(?! )", self.page.inner_text("main"))


@pytest.fixture
def consoles(browser, consortium, tmp_path):
    opened = {party: Console(browser, consortium, party, tmp_path) for party in ("hub", *SITES)}
    yield opened
    for console in opened.values():
        console.page.close()
        assert not console.faults


def issue(hub, name):
    hub.press("Issue a study")
    hub.type("Name", name)
    hub.page.get_by_label("Recipe").select_option("demo")
    hub.type("Classes", "benign, malignant")
    hub.type("Purpose", f"{HOSTILE}, and more")
    hub.type("More settings", SMALL)
    for box in hub.page.get_by_role("group", name="Members").get_by_role("checkbox").all():
        box.set_checked(box.get_attribute("value") in SITES)
    hub.press("Issue")


def approve(site):
    site.shows("Review the plan")
    site.press("Review the plan")
    expect(site.page.frame_locator("iframe").locator("main")).to_contain_text(f"{HOSTILE}, and more")
    site.type("Approver's name", HOSTILE)
    site.tab_to("I have read", ("INPUT",))
    site.page.keyboard.press("Space")
    site.press("Approve")
    site.shows("Approved")


def test_a_study_is_issued_approved_followed_and_audited_in_the_browser(consortium, consoles):
    hub, north, south, east = consoles.values()
    consortium.allow("north", max_epsilon_total=100)
    hub.shows("3 of")
    hub.press("Sites")
    hub.type("Site", HOSTILE)
    hub.press("Invite")
    hub.shows(f"Send this command to {HOSTILE} alone")
    hub.look("sites")
    invitation = re.search(r"fedward1-\w+", hub.page.inner_text("main"))[0]
    consortium.fedward("odd", f"site join home {invitation} --inference-only")
    expect(hub.page.get_by_role("row").filter(has_text=HOSTILE)).to_contain_text("never seen")

    issue(hub, "no spaces")
    hub.shows("cannot name a study")
    expect(hub.page.get_by_label("Purpose")).to_have_value(f"{HOSTILE}, and more")
    hub.look("issue")
    issue(hub, "clicked")
    expect(hub.card("clicked")).to_contain_text("awaits approval by north, south, east")

    south.shows("This plan waits")
    south.press("Review the plan")
    south.press("Decline")
    expect(hub.card("clicked")).to_contain_text("It was declined by south")

    (consortium.home("north").folder / "confirmed.json").unlink()
    north.shows("This plan waits")
    north.press("Review the plan")
    north.type("Fingerprint of south", consortium.fingerprint("east"))
    north.press("Confirm")
    north.shows("is not the fingerprint that the plan holds")
    north.look("plan")
    for other in ("south", "east"):
        north.type(f"Fingerprint of {other}", consortium.fingerprint(other))
    north.press("Confirm")
    assert not confirming.unconfirmed(consortium.home("north"), consortium.plan("clicked"))
    north.press("Overview")

    order = consortium.fault("north", "clicked", 2, "pause first")
    for site in (north, east, south):
        approve(site)
    consortium.reach(order)
    for console in (hub, north):
        expect(console.card("clicked")).to_contain_text("Round 1 of 2")
        console.look("running")
    hub.press("Pause")
    expect(north.card("clicked")).to_contain_text("paused")
    wait_for(lambda: '"clicked" paused' in (consortium.folder / "hub.log").read_text(), "the pause")
    order.unlink()
    hub.press("Resume")

    expect(hub.card("clicked")).to_contain_text("completed")
    consortium.assert_sound("clicked")
    hub.press("clicked")
    hub.press("Audit")
    hub.shows("The audit passed")
    hub.shows("Balanced accuracy")
    hub.look("study")
    hub.press("Report")
    hub.shows("clicked")

    expect(north.card("clicked")).to_contain_text("finished")
    north.press("Audit")
    north.shows("The audit passed")
    for link, text in (("Report", "clicked"), ("Approved page", f"Approved by {HOSTILE}")):
        north.press(link)
        expect(north.page.locator("body")).to_contain_text(text)
        north.page.goto(north.address)
    north.press("What has left")
    north.shows('The release "round 2"')
    north.look("sent")
    north.press("Data check")
    north.shows("Checked 120 images")
    north.look("data")

    hub.page.goto(hub.address)
    issue(hub, "dropped")
    north.press("Overview")
    budget = north.page.locator("#budget p").first
    before = budget.inner_text()
    approve(north)
    expect(budget).not_to_have_text(before)
    north.look("reserved")
    hub.press("Cancel…")
    hub.press("Cancel the study for good")
    expect(north.card("dropped")).to_contain_text("cancelled")
    expect(budget).to_have_text(before)
    consortium.allow("north")
    expect(south.card("dropped")).to_have_count(0)
    assert consortium.ending("dropped") == "cancelled"
    consortium.fedward("hub", f"coordinator dismiss hub {shlex.quote(HOSTILE)}")
