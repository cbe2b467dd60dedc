"""The gate for everything that depends on patient data: each such value leaves a site from this module.

A release is charged, then computed and noised, then saved and tied to its charge. Only then may it
leave. Asked again, the site repeats the saved bytes, so fresh noise is never given away. That also holds it to
one set of members for each masked sum: two sums that differ by one site would reveal that site's values.
"""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from clients.budget.accounts import COUNTS, round_release
from clients.drafts import Draft
from clients.global_model import encoding_for
from clients.local_data import model_of, trainer_of
from clients.site import Site
from fedward_core.aggregation import aggregation_of
from fedward_core.dp.mechanism import Mechanism, patient_weights
from fedward_core.encoding import weight_of
from fedward_core.errors import PolicyError, RangeError, StaleError, StudyError
from fedward_core.histogram_sum import SUMMED, HistogramSum, histogram_mechanism
from fedward_core.mixture import Answers
from fedward_core.pairing import MaskKey, pairing_of
from fedward_core.released import Histograms, MaskedHistograms
from fedward_core.rounds import kind_of
from fedward_core.rounds.state import State
from fedward_core.scores.exact import require_finite
from fedward_core.store import digest_of
from fedward_core.tuning import COUNT_STEPS
from fedward_core.versions import RoundTerms, Update

_TEST_METRICS = "test metrics"
"""The test split has one release, whether it goes out whole or as a part of a sum."""
_OUT_OF_RANGE = digest_of(b"")
"""Refusing an out-of-range value reveals something about the noised result, so a retry may not draw new noise."""


def prepare_update(site: Site, terms: RoundTerms, state: State) -> None:
    """Do a round's local work and keep the result, so that the site can say that it is ready."""
    name, mechanism = _name_and_mechanism(site, terms)
    if (answered := _answer_to(site, name, "train")) is not None:
        if Update.from_bytes(answered).terms.without_members() != terms:
            raise StaleError(f"The site has answered round {terms.round} on other terms.")
    elif Draft.load(site.files.draft_file, terms) is None:
        with _charged(site, name, "train", mechanism):
            _draft(site, terms, state).save(site.files.draft_file)


def update(site: Site, terms: RoundTerms, mask_keys: Mapping[str, MaskKey], state: State | None) -> bytes:
    """The site's contribution to one round. Without the round's starting `state`, it needs its draft."""
    plan, aggregation = site.plan, aggregation_of(site.plan)

    def compute() -> bytes:
        pair_secrets: dict[str, bytes] = {}
        unconfirmed: frozenset[str] = frozenset()
        if aggregation.fixes_members:
            if (terms.members, terms.pairing) != (tuple(sorted(mask_keys)), pairing_of(plan, mask_keys)):
                raise PolicyError("The round's terms name other members or keys than came with them.")
            pair_secrets, unconfirmed = _secrets_for(site, mask_keys)
        draft = Draft.load(site.files.draft_file, terms) or _draft(site, terms, state)
        values = kind_of(plan, terms).with_own_noise(draft.values, site.member, terms)
        encoding = encoding_for(plan, terms, model_of(site), unconfirmed)
        return Update(
            terms=terms,
            site=site.member.name,
            length=encoding.length,
            carry=aggregation.lock(draft.carry, terms, keys=site.keyring),
            payload=aggregation.pack(
                values, encoding, terms, site.member, keys=site.keyring, pair_secrets=pair_secrets
            ),
        ).to_bytes()

    name, mechanism = _name_and_mechanism(site, terms)
    content = _once(site, name, "train", mechanism, compute)
    if Update.from_bytes(content).terms != terms:
        raise StaleError(f"The site has answered round {terms.round} on other terms.")
    site.files.draft_file.unlink(missing_ok=True)
    return content


def tuning_counts(site: Site, answers: Callable[[], Answers]) -> np.ndarray:
    """How often each candidate weight vector is right on the validation patients, with the whole noise."""
    grid, split = site.schedule.grid, site.catalogue.split("val")
    mechanism = site.schedule.single_release(clip=grid.sensitivity)

    def compute() -> bytes:
        counts = grid.count(answers(), split.labels, _weights(split.patients, mechanism))
        return _to_bytes(
            np.rint(_noised(counts, mechanism).astype(np.float64) * COUNT_STEPS).astype(np.int64)
        )

    return np.load(io.BytesIO(_once(site, COUNTS, "val", mechanism, compute)))


def test_histograms(site: Site, probabilities: Mapping[str, np.ndarray]) -> Histograms:
    """A row of histograms for each way in which the test patients were scored, with the whole noise."""
    mechanism = histogram_mechanism(site.plan, len(probabilities))

    def compute() -> bytes:
        return _to_bytes(_noised(_histograms(site, list(probabilities.values()), mechanism), mechanism))

    rows = np.load(io.BytesIO(_once(site, _TEST_METRICS, "test", mechanism, compute)))
    return Histograms(rows=dict(zip(probabilities, rows.tolist(), strict=True))).signed(
        site.plan, site.identity
    )


def masked_test_histograms(
    site: Site, probabilities: Mapping[str, np.ndarray], mask_keys: Mapping[str, MaskKey]
) -> MaskedHistograms:
    """Such rows with only this site's share of the noise, masked for one sum over the sites of `mask_keys`."""
    mechanism, total = histogram_mechanism(site.plan, len(SUMMED)), HistogramSum(site.plan, mask_keys)
    pairing = total.pairing.encode()

    def compute() -> bytes:
        rows = _histograms(site, [probabilities[name] for name in SUMMED], mechanism)
        part = total.part(rows, site.member.name, *_secrets_for(site, mask_keys))
        return pairing + part.signed(site.plan, site.identity).model_dump_json().encode()

    content = _once(site, _TEST_METRICS, "test", mechanism, compute)
    if not content.startswith(pairing):
        raise StaleError("The site has given its test metrics for a sum over other sites.")
    return MaskedHistograms.model_validate_json(content.removeprefix(pairing))


def _once(
    site: Site, name: str, split: str, mechanism: Mechanism | None, compute: Callable[[], bytes]
) -> bytes:
    if (answer := _answer_to(site, name, split)) is not None:
        return answer
    answers, study = site.files.answers(split), site.plan.study_id
    with _charged(site, name, split, mechanism):
        content = compute()
        saved = answers.put(content)
        digest = site.budget.bind(study, name, saved)
    answers.keep_only({digest})
    site.home.log("released", study=study, release=name, digest=digest, epsilon=site.epsilon)
    return content if digest == saved else answers.get(digest)  # Another process may have answered first.


def _answer_to(site: Site, name: str, split: str) -> bytes | None:
    """The answer that the site has already given, if any."""
    digest, answers = site.budget.answer_to(site.plan.study_id, name), site.files.answers(split)
    if digest is None:
        return None
    if digest == _OUT_OF_RANGE:
        raise RangeError(f"The site's answer to {name} was out of range, and is not drawn again.")
    if not answers.path(digest).exists():
        raise StaleError(f"The site has answered {name} and moved on. It never answers twice.")
    return answers.get(digest)


@contextmanager
def _charged(site: Site, name: str, split: str, mechanism: Mechanism | None) -> Iterator[None]:
    """An earlier charge without an answer was cut short before anything left, so it pays for this attempt."""
    site.budget.charge(site.plan, name, split, mechanism, limit=site.home.settings.policy.max_epsilon_total)
    try:
        yield
    except RangeError:
        site.budget.bind(site.plan.study_id, name, _OUT_OF_RANGE)
        raise


def _name_and_mechanism(site: Site, terms: RoundTerms) -> tuple[str, Mechanism | None]:
    if terms.round not in site.schedule.rounds or not site.member.trains:
        raise PolicyError(f"The plan has no round {terms.round} for this site.")
    return round_release(terms.round), kind_of(site.plan, terms).mechanism(site.member, terms.round)


def _draft(site: Site, terms: RoundTerms, state: State | None) -> Draft:
    if state is None:
        raise StudyError(
            f"The site no longer has its work for round {terms.round}, and needs the model again."
        )
    kind, trainer = kind_of(site.plan, terms), trainer_of(site)
    values = kind.contribute(trainer, state, terms.round)
    # A site whose training diverged says so now, before a masked round comes to depend on it.
    kind.require_in_range(values, trainer, weight_of(site.plan, site.member))
    return Draft(terms.without_members(), values, kind.carried(state).to_bytes())


def _secrets_for(site: Site, mask_keys: Mapping[str, MaskKey]) -> tuple[dict[str, bytes], frozenset[str]]:
    """Check the members of a masked sum. Return the secrets shared with them, and the hospitals to doubt."""
    plan = site.plan
    allowed = {member.name for member in plan.trainers_of(site.group)} - site.ledger.removed(site.group)
    if not allowed >= set(mask_keys) or len(mask_keys) < plan.settings.training.min_sites:
        raise PolicyError("The sum names too few sites, or one that does not train in this study.")
    hospitals = {plan.member(name).hospital for name in mask_keys}
    if len(hospitals) < plan.min_hospitals:
        raise PolicyError(
            f"The sum has {len(hospitals)} hospitals, and the plan demands {plan.min_hospitals}."
        )
    return site.pairs.secrets_with(mask_keys), site.home.unconfirmed(plan)


def _histograms(site: Site, probabilities: list[np.ndarray], mechanism: Mechanism | None) -> np.ndarray:
    split = site.catalogue.split("test")
    require_finite(np.array(probabilities))
    weights = _weights(split.patients, mechanism)
    return np.array([site.plan.task.histograms(scored, split.labels, weights) for scored in probabilities])


def _noised(total: np.ndarray, mechanism: Mechanism | None) -> np.ndarray:
    return total if mechanism is None else mechanism.add_noise(total)


def _weights(patients: np.ndarray, mechanism: Mechanism | None) -> np.ndarray:
    return np.ones(len(patients)) if mechanism is None else patient_weights(patients)


def _to_bytes(values: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()
