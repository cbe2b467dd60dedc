"""The commands for a broken image, a withdrawal and a restored home, while the coordinator is away."""

import re
import shutil

from clients.standing import standing_of
from deployment.link.cards import SiteCard, spelled
from tests.support.deployment import JOINT


def test_broken_image_is_named_by_check_and_approval_and_the_advice_works(made):
    image = next(made.desk("north").glob("images/benign/*"))
    content = image.read_bytes()
    image.write_bytes(content[:-200])
    approving = f"site approve home {made.run('first')}/plan.json {spelled(made.plan('first').digest)}"
    for line in ("site check home", approving):
        assert f"{image.name} cannot be read" in made.fedward("north", line, status=1)
    image.write_bytes(content)
    made.fedward("north", approving)
    image.unlink()
    (advice,) = re.findall(r"without them: fedward (.*)", made.fedward("north", "site check home", status=1))
    assert "goes on without 1 image." in made.fedward("north", advice)
    assert "ok   study" in made.fedward("north", "site check home", status=1)


def test_withdrawal_and_recovery_need_no_coordinator(made):
    home = made.home("north")
    made.approve("first", "north")
    backup = shutil.copytree(home.folder, made.folder / "backup")
    assert "has left the study" in made.fedward("north", "site withdraw home first")
    assert standing_of(home, made.plan("first")) == "withdrawn"
    shutil.copytree(backup, home.folder, dirs_exist_ok=True)

    made.issue("later", JOINT)
    line = f"site recover home --approved {made.run('later')}/plan.json --withdrawn first --confirmed-by Ada"
    assert '("later") is --running, --ended or --withdrawn' in made.fedward("north", line, status=1)
    assert home.budget.spent() == {}
    assert "can be used again" in made.fedward("north", f"{line} --ended later")
    assert len(home.budget.spent()) == 2
    assert standing_of(home, made.plan("first")) == "withdrawn"


def test_card_repeats_its_noised_sizes_unless_the_operator_chooses(made):
    def declared(options=""):
        made.fedward("north", f"site card home --out new.json {options}")
        card = SiteCard.load(made.desk("north") / "new.json").party
        return card.size, card.held_out

    first = made.plan("first").member("north")
    assert declared() == (first.size, first.held_out)
    assert declared("--size 500 --held-out 70") == (500, 70)
    assert declared("--inference-only") == (0, 100)
    assert 0.99 < made.home("north").totals().spent.epsilon <= 1
