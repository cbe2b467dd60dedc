"""Test hosts in network namespaces, joined by one bridge. None has a route anywhere else."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from fedward_core.processes import kept


def _ip(line):
    subprocess.run(["ip", *line.split()], check=True)


def require_programs(*names):
    if os.geteuid() or not all(map(shutil.which, names)):
        pytest.skip(f"It takes root and {', '.join(names)}.")


class Hosts(ExitStack):
    """`prefixes` runs a command on a host, and `addresses` finds it."""

    def __init__(self, *parties):
        super().__init__()
        require_programs("ip")
        self._switch = self._namespace("switch")
        self.prefixes, self.addresses = {}, {}
        _ip(f"-n {self._switch} link add lan up type bridge")
        for number, party in enumerate(parties, 1):
            name = self._namespace(party)
            self.prefixes[party], self.addresses[party] = ["ip", "netns", "exec", name], f"192.0.2.{number}"
            _ip(f"-n {self._switch} link add to-{party} up master lan type veth peer name lan netns {name}")
            _ip(f"-n {name} address add {self.addresses[party]}/24 dev lan")
            _ip(f"-n {name} link set lan up")

    def cut(self, party):
        """Its packets vanish, and it is not told."""
        _ip(f"-n {self._switch} link set to-{party} nomaster")

    def mend(self, party):
        _ip(f"-n {self._switch} link set to-{party} master lan")

    def delay(self, party, milliseconds, folder):
        """Hold each packet to or from the party, in each direction. This needs no netem in the kernel."""
        require_programs("vde_switch", "wirefilter")
        _ip(f"-n {self._switch} link add far up type bridge")
        _ip(f"-n {self._switch} link set to-{party} master far")
        for tap, bridge in (("tap-far", "far"), ("tap-lan", "lan")):
            _ip(f"-n {self._switch} tuntap add {tap} mode tap")
            _ip(f"-n {self._switch} link set {tap} up master {bridge}")
        script = (
            'sleep infinity | vde_switch --hub --tap tap-far --sock "$0" & '
            'until [ -S "$0/ctl" ]; do sleep 0.1; done; '
            f'sleep infinity | wirefilter -v "$0:tap://tap-lan" -d {milliseconds}'
        )
        command = ["ip", "netns", "exec", self._switch, "sh", "-c", script, folder / "vde"]
        self.enter_context(kept(command, log=folder / "vde.txt"))

    def _namespace(self, party):
        name = f"fedward-{os.getpid()}-{party}"
        _ip(f"netns add {name}")
        self.callback(_ip, f"netns delete {name}")
        _ip(f"-n {name} link set lo up")
        return name
