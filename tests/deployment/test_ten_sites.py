"""Ten sites on their own hosts finish a masked study over a slow link, whatever befalls them, with no command."""

import random
import subprocess
import sys
import time

import pytest

from tests.support.deployment import SMALL, Consortium, wait_for
from tests.support.hosts import Hosts

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

SITES = [f"site{number}" for number in range(10)]
ROUNDS = 12
DELAY_MS = 50
STUDY = (
    f"kind=joint {SMALL} rounds={ROUNDS} model.train=head model.centre=true privacy.noise=shared "
    "training.exchange=gradients training.learning_rate=null training.batch_size=null training.deadline=45"
)
ROUND_TRIP = """
import socket, sys, time
for _ in range(2):  # The first also asks for the neighbour's address.
    started = time.monotonic()
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 30).close()
print(time.monotonic() - started)
"""


def test_ten_sites_outlast_kills_pauses_and_cuts(tmp_path):
    chance = random.Random(16)
    with Hosts("hub", *SITES) as hosts, Consortium(tmp_path, hosts.addresses["hub"]) as consortium:
        hosts.delay("hub", DELAY_MS, tmp_path)
        consortium.fedward("hub", f"coordinator init hub {consortium.address}")
        for site in SITES:
            consortium.add(site)
        consortium.issue("rough", STUDY)
        consortium.approve("rough")
        assert consortium.plan("rough").hides_updates
        consortium.prefixes = hosts.prefixes
        consortium.start("hub")
        timing = [*hosts.prefixes[SITES[0]], sys.executable, "-c", ROUND_TRIP, *consortium.address.split(":")]
        assert float(subprocess.check_output(timing)) >= 2 * DELAY_MS / 1000
        for site in SITES:
            consortium.start(site)

        def kill(site):
            consortium.stop(site, kill=True)
            return lambda: consortium.start(site)  # As systemd would.

        def pause(site):
            family = [own := consortium.process(site), *own.children(recursive=True)]
            for process in family:
                process.suspend()
            return lambda: [process.resume() for process in family]

        def cut(site):
            hosts.cut(site)
            return lambda: hosts.mend(site)

        # Five at once leave too few, so that the study also has to wait.
        for round_, count in ((1, 1), (3, 3), (7, 5)):
            wait_for(
                lambda reached=round_: consortium.status("rough").round >= reached, f"round {round_}", 1200
            )
            time.sleep(chance.uniform(0, 3))
            assert not consortium.status("rough").has_ended
            faults = chance.sample([kill, pause, cut], counts=[-(-count // 3)] * 3, k=count)
            remedies = [fault(site) for fault, site in zip(faults, chance.sample(SITES, count), strict=True)]
            time.sleep(chance.uniform(15, 25) * count)
            for remedy in remedies:
                remedy()

        assert consortium.ending("rough", 1200) == "completed", consortium.notes("rough")
        consortium.prefixes = {}
        consortium.assert_sound("rough")
        versions, plan = consortium.versions("rough"), consortium.plan("rough")
        print(
            consortium.notes("rough"), {round_: len(each.contributors) for round_, each in versions.items()}
        )
        assert ROUNDS in versions
        assert any(len(each.contributors) < len(SITES) for each in versions.values())
        assert all(consortium.home(site).budget.spent()[plan.study_id][0] <= 8 for site in SITES)
