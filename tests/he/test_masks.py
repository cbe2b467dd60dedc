"""Masks cancel exactly and only all together, and tags are linear."""

import itertools

import numpy as np
import pytest
from scipy import stats

from fedward_core.he import masks, tags
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import CIPHER_MODULUS, DEGREE, Width
from fedward_core.he.residues import KeyStream
from fedward_core.he.seal import RingMultiplier
from fedward_core.he.site import SecretKey


def masks_of(sites, generator, context=b"round 1"):
    secrets = {frozenset(pair): generator.bytes(32) for pair in itertools.combinations(sites, 2)}
    return [
        masks.Mask(site, {peer: secrets[frozenset((site, peer))] for peer in sites if peer != site}, context)
        for site in sites
    ]


@pytest.mark.parametrize("seed", range(8))
def test_whole_sum_is_exact_and_any_part_of_it_is_uniform(seed):
    generator, key, width = np.random.default_rng(seed), SecretKey.generate(), list(Width)[seed % 2]
    count, length = 2 + seed % 5, int(generator.integers(3000, 30000))
    values = generator.integers(-1000, 1000, (count, length))
    total = EncryptedSum(length, width)
    for index, (row, mask) in enumerate(
        zip(values, masks_of(list("abcdef")[:count], generator), strict=True)
    ):
        if index:
            error = (key.decrypt(total.to_bytes()) - values[:index].sum(0))[: width.coefficients(3000)]
            assert stats.kstest(error / (width.limit + 1), "uniform", (-1, 2)).pvalue > 1e-6
        total.add(key.encrypt(row, width, bound=1000, masks=mask.blocks()))
    assert np.array_equal(key.decrypt(total.to_bytes()), values.sum(0))


@pytest.mark.parametrize("sites", ["ab", "abcdef"])
def test_no_two_ciphertexts_or_releases_share_a_mask(sites):
    first, second = (masks_of(sites, np.random.default_rng(0), context)[0] for context in (b"1", b"2"))
    blocks = [block.tobytes() for mask in (first, second) for block in itertools.islice(mask.blocks(), 5)]
    assert len(set(blocks)) == 10


def test_seal_multiplies_in_the_negacyclic_ring():
    """In NTT form a constant polynomial is that constant everywhere, and (a·s)·t must equal a·(s·t)."""
    stream = KeyStream(bytes(32))
    pair, factor = stream.residues(2 * DEGREE).reshape(2, DEGREE), stream.residues(DEGREE)
    constant = RingMultiplier(np.full(DEGREE, 3, np.uint64)).times(np.full((2, DEGREE), 5, np.uint64))
    assert (constant[:, 0].tolist(), constant[:, 1:].any()) == ([15, 15], False)
    products = (pair.astype(object) * factor.astype(object) % CIPHER_MODULUS).astype(np.uint64)
    expected = RingMultiplier(np.ones(DEGREE, np.uint64)).times(products)
    assert np.array_equal(RingMultiplier(factor).times(pair), expected)


def test_residues_are_uniform_below_the_modulus():
    residues = KeyStream(bytes(32)).residues(400_000)
    assert 0.9999 * CIPHER_MODULUS < residues.max() < CIPHER_MODULUS
    assert stats.kstest(residues / CIPHER_MODULUS, "uniform").pvalue > 1e-3


def test_short_vectors_sum_under_masks_without_encryption():
    generator = np.random.default_rng(0)
    values = generator.integers(-(2**45), 2**45, (5, 70))
    parts = [masks.masked(row, mask) for row, mask in zip(values, masks_of("abcde", generator), strict=True)]
    assert np.array_equal(masks.unmasked_sum(parts), values.sum(0))
    assert np.abs(masks.unmasked_sum(parts[1:])).max() > 2**57


@pytest.mark.parametrize("seed", range(8))
def test_tags_add_up_and_catch_any_change(seed):
    generator, width = np.random.default_rng(seed), list(Width)[seed % 2]
    sites, tagger = list("abc"), tags.Tagger(generator.bytes(32), b"round 1", width)
    extreme = width.limit // 3
    values = generator.choice([-extreme, extreme, 0, 77], (3, int(generator.integers(1, 70_000))))
    total, limbs = values.sum(0), sum(map(tagger.tag, values, sites, strict=True))
    assert tagger.fits(total, limbs, sites)
    assert not tagger.fits(total, limbs, sites[:2])
    assert not tags.Tagger(generator.bytes(32), b"round 1", width).fits(total, limbs, sites)
    for place in (0, len(total) - 1, generator.integers(len(total))):
        changed = total.copy()
        changed[place] += generator.choice([1, -1, 2**21])
        assert not tagger.fits(changed, limbs, sites)
