from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.data.catalogue import SPLITS, Catalogue, Record
from fedward_core.errors import DataError
from fedward_core.settings import PartitionSettings
from sim.partition import partition


def catalogue(patients, sites=(None,)):
    records = [
        Record(
            f"/{n}-{image}.png", n % 4, f"p{n}", sites[n % len(sites)], SPLITS[max(n % 5 - 2, 0)], f"row {n}"
        )
        for n in range(patients)
        for image in range(1 + n % 3)
    ]
    return Catalogue(tuple("abcd"), tuple(records))


def deal(data, seed=0, **options):
    return partition(data, PartitionSettings(**options), seed)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    patients=st.integers(300, 330),
    by=st.sampled_from(["site", "iid", "dirichlet"]),
    hospitals=st.integers(1, 3),
    sites=st.integers(1, 2),
    alpha=st.sampled_from([1, 100]),
    seed=st.integers(0, 99),
)
def test_every_patient_goes_whole_to_one_site_and_every_site_trains(
    patients, by, hospitals, sites, alpha, seed
):
    data = catalogue(patients, ("x", "y", "z"))
    shares = deal(data, seed, by=by, hospitals=hospitals, sites_per_hospital=sites, alpha=alpha).shares
    records = [record for share in shares for record in share.catalogue.records]
    assert sorted((r.image, r.label, r.split) for r in records) == sorted(
        (r.image, r.label, r.split) for r in data.records
    )
    assert len({(record.patient, record.site) for record in records}) == patients
    assert len({share.site for share in shares}) == sites * (3 if by == "site" else hospitals)
    assert all(len(share.catalogue.split("train")) for share in shares)


def test_names_follow_the_site_column_or_are_numbered():
    assert [(s.site, s.hospital) for s in deal(catalogue(30, ("y", "x"))).shares] == [("x", "x"), ("y", "y")]
    names = [share.site for share in deal(catalogue(400), hospitals=1, sites_per_hospital=27).shares]
    assert (names[0], names[-2:]) == ("hospital-1-a", ["hospital-1-z", "hospital-1-aa"])


def test_a_patient_at_two_sites_is_moved_with_a_note():
    data = catalogue(30, ("x", "y"))
    result = deal(replace(data, records=(*data.records, Record("/extra.png", 2, "p2", "y", "train"))))
    assert "/extra.png" in result.shares[0].catalogue.images
    assert result.notes[0].startswith("1 patient was found at more than one site")


def test_iid_is_even_and_dirichlet_is_skewed_alike_in_each_split():
    def counts(split, **options):
        shares = deal(catalogue(3000), **options).shares
        table = np.array([np.bincount(s.catalogue.split(split).labels, minlength=4) for s in shares])
        return table / table.sum(axis=0)

    assert abs(counts("train", by="iid") - 1 / 3).max() < 0.06  # Over two standard deviations.
    skewed = counts("train", by="dirichlet", alpha=0.2)
    assert skewed.max() > 0.8
    assert abs(counts("test", by="dirichlet", alpha=0.2) - skewed).max() < 0.1


def test_even_the_strongest_skew_leaves_every_hospital_some_patients():
    shares = deal(catalogue(3000), by="dirichlet", alpha=1e-4, hospitals=6).shares
    assert 0 < min(len(share.catalogue.split("train")) for share in shares) < 60


def test_the_seed_decides_and_row_order_does_not():
    def holdings(data, seed):
        return [set(share.catalogue.images) for share in deal(data, seed).shares]

    data = catalogue(60)
    assert holdings(data, 1) == holdings(replace(data, records=data.records[::-1]), 1) != holdings(data, 2)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (catalogue(3), {"hospitals": 4}, "3 training patients for 4 sites"),
        (catalogue(5, "xxxxy"), {}, 'Hospital "y" has 0 training patients'),
        (catalogue(15), {"hospitals": 9}, 'Hospital "hospital-.*" has 0 training patients.*another seed'),
        (catalogue(9, ("x", None)), {}, "No site is named for row 1"),
    ],
)
def test_an_impossible_partition_says_why(data, options, message):
    with pytest.raises(DataError, match=message):
        deal(data, **options)
