"""A whole round of encrypted averaging, beside TenSEAL's CKKS at NVFlare's settings.

Three sites tag, encrypt and mask generated float updates, the coordinator adds them, and three sites decrypt
the mean and check its tag. The peer has neither masks nor tags.
Serialisation and quantisation are timed; making keys is not. The ratio is the worse one of CPU times.
"""

import argparse
import itertools
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import tenseal
from numpy.typing import NDArray

from clients.keyring import GroupKey
from fedward_core.aggregation import aggregation_of
from fedward_core.he.site import SecretKey
from fedward_core.identity import Identity
from fedward_core.plan import Member, Plan
from fedward_core.rounds import kind_of
from fedward_core.settings import StudySettings
from fedward_core.versions import RoundTerms

SITES = 3
SIZES = (1_000_000, 11_000_000)
CKKS_DEGREE = 8192
# Both schemes must agree with the plain mean this closely, on updates between -1 and 1.
TOLERANCE = 1e-5
PHASES = ("encrypt", "add", "decrypt")


@dataclass
class Cost:
    """CPU-seconds by phase over all parties, and one site's traffic."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    uploaded: int = 0
    downloaded: int = 0

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[phase] += time.process_time() - start


def bfv_round(updates: NDArray[np.float32], means: NDArray[np.float32]) -> Cost:
    """The product's own aggregation, as a joint study of three hospitals runs it."""
    identities = {f"site-{number}": Identity.generate() for number in range(SITES)}
    members = [
        Member(name=name, hospital=name, size=1, address=each.address, public_key=each.public_key)
        for name, each in identities.items()
    ]
    settings = {"classes": ["a", "b"], "training": {"learning_rate": 1}, "encryption": {"range": 1}}
    plan = Plan.issue(StudySettings.parse(settings, source="benchmark"), Identity.generate(), members)
    terms = RoundTerms(
        study=plan.study_id,
        group="all",
        round=1,
        parent="",
        key_epoch=0,
        capacity=SITES,
        members=tuple(identities),
    )
    aggregation, encoding = aggregation_of(plan), kind_of(plan, terms).encoding(terms, updates.shape[1])
    assert plan.is_masked
    assert plan.has_tags
    keys = {0: GroupKey(SecretKey.generate().to_bytes(), os.urandom(64))}
    keys[0].bfv.to_bytes()  # Sets SEAL up for the key.
    secrets = {frozenset(pair): os.urandom(32) for pair in itertools.combinations(identities, 2)}
    cost, total = Cost(), aggregation.new_sum(encoding)
    for member, update in zip(members, updates, strict=True):
        own = {peer: secrets[frozenset((member.name, peer))] for peer in identities if peer != member.name}
        with cost.timing("encrypt"):
            upload = aggregation.pack(update, encoding, terms, member, keys=keys, pair_secrets=own)
        with cost.timing("add"):
            total.add(upload, 1)
    with cost.timing("add"):
        download = total.finish()
    with cost.timing("decrypt"):
        for mean in means:
            np.multiply(aggregation.open(download, encoding, terms, members, keys=keys), 1 / SITES, out=mean)
    cost.uploaded, cost.downloaded = len(upload), len(download)
    return cost


def ckks_round(updates: NDArray[np.float32], means: NDArray[np.float32]) -> Cost:
    """The fastest use we found: symmetric, every slot full, one chunk at a time so that it stays in cache.

    Its one multiplication pays for itself: the rescaled sum has half the primes to send and decrypt.
    """
    secret = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS,
        CKKS_DEGREE,
        coeff_mod_bit_sizes=[60, 40, 40],
        encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC,
        n_threads=1,
    )
    secret.global_scale = 2**40
    encrypt = tenseal._ts_cpp.CKKSVector  # A little faster than `ckks_vector`, which wraps it.
    cost, slots = Cost(), CKKS_DEGREE // 2
    for start in range(0, updates.shape[1], slots):
        span = slice(start, start + slots)
        with cost.timing("encrypt"):
            uploads = [encrypt(secret.data, update[span].tolist()).serialize() for update in updates]
        with cost.timing("add"):
            total = tenseal.ckks_vector_from(secret, uploads[0])
            for upload in uploads[1:]:
                total.add_(tenseal.ckks_vector_from(secret, upload))
            download = total.mul_(1 / SITES).serialize()
        with cost.timing("decrypt"):
            for mean in means:
                mean[span] = tenseal.ckks_vector_from(secret, download).decrypt()
        cost.uploaded += len(uploads[0])
        cost.downloaded += len(download)
    return cost


def compare(size: int) -> dict[str, Cost]:
    """Each scheme's median round. They take turns, so that both meet the same load on the machine."""
    updates = np.random.default_rng(0).uniform(-1, 1, (SITES, size)).astype(np.float32)
    expected = updates.mean(axis=0)
    rounds: dict[str, list[Cost]] = defaultdict(list)
    for _ in range(3):
        for name, play in (("bfv", bfv_round), ("ckks", ckks_round)):
            means = np.full_like(updates, np.nan)
            rounds[name].append(play(updates, means))
            error = np.abs(means - expected).max()
            if not error <= TOLERANCE:
                raise AssertionError(f"{name} is {error} away from the plain mean")
    return {name: sorted(costs, key=lambda cost: cost.total)[1] for name, costs in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=SIZES, help="numbers of parameters")
    ratios, uploads = {}, []
    print(f"{'parameters':>12} scheme", *(f"{title:>8}" for title in (*PHASES, "round", "B up", "B down")))
    for size in parser.parse_args().sizes:
        costs = compare(size)
        for name, cost in costs.items():
            seconds = [f"{cost.seconds[phase]:8.4f}" for phase in PHASES] + [f"{cost.total:8.4f}"]
            traffic = [f"{count / size:8.2f}" for count in (cost.uploaded, cost.downloaded)]
            print(f"{size:12,} {name:6}", *seconds, *traffic, flush=True)
        ratios[size] = round(costs["ckks"].total / costs["bfv"].total, 2)
        uploads.append(round(costs["bfv"].uploaded / size, 3))
    print(
        json.dumps(
            {"ratio": min(ratios.values()), "ratios": ratios, "upload_bytes_per_parameter": max(uploads)}
        )
    )


if __name__ == "__main__":
    main()
