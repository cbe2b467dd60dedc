"""The gate for everything that depends on patient data: each such value leaves a site from this module.

A release is charged, then computed and noised, then saved and tied to its charge. Only then may it
leave. Asked again, the site repeats the saved bytes, so fresh noise is never given away.
"""

import io
from collections.abc import Callable

import numpy as np

from clients import contributions
from clients.global_model import State, carry_of
from clients.site import Site
from fedward_core.dp.mechanism import Mechanism, patient_weights
from fedward_core.dp.schedule import STATISTICS_ROUND
from fedward_core.encoding import Encoding, weight_of
from fedward_core.errors import PolicyError, RangeError, StaleError
from fedward_core.scores.exact import require_finite
from fedward_core.store import Store, digest_of
from fedward_core.tuning import COUNT_STEPS
from fedward_core.versions import RoundTerms, Update

_OUT_OF_RANGE = digest_of(b"")
"""That refusal tells of the noised result, so it counts as the answer."""


def update(site: Site, terms: RoundTerms, state: State) -> bytes:
    """The site's contribution to one round, encrypted."""
    settings = site.plan.settings
    if terms.round not in site.schedule.rounds or not site.member.trains:
        raise PolicyError(f"The plan has no round {terms.round} for this site.")
    mechanism = site.schedule.for_round(site.member, terms.round)

    def compute() -> bytes:
        if terms.round != STATISTICS_ROUND and settings.training.exchange == "weights":
            # DP-SGD: `mechanism` noises each local step.
            return _pack(site, terms, state, *contributions.trained_weights(site, state, mechanism))
        if terms.round == STATISTICS_ROUND:
            total = contributions.statistics(site)
        else:
            total = contributions.gradient(site, state, mechanism)
        # Otherwise the coordinator noises the encrypted sum, which settings and policy keep it from reading.
        if not settings.coordinator_adds_noise:
            total = _noised(total, mechanism)
        return _pack(site, terms, state, total, statistics=0)

    content = _once(site, f"round {terms.round}", "train", mechanism, compute)
    if Update.from_bytes(content).terms != terms:
        raise StaleError(f"The site has answered round {terms.round} on other terms.")
    return content


def tuning_counts(site: Site, probabilities: Callable[[], np.ndarray]) -> np.ndarray:
    """How often each candidate weight vector is right on the validation patients."""
    grid, split = site.schedule.grid, site.catalogue.split("val")
    mechanism = site.schedule.single_release(clip=grid.sensitivity)

    def compute() -> bytes:
        counts = grid.count(probabilities(), split.labels, _weights(split.patients, mechanism))
        return _to_bytes(
            np.rint(_noised(counts, mechanism).astype(np.float64) * COUNT_STEPS).astype(np.int64)
        )

    return np.load(io.BytesIO(_once(site, "tuning counts", "val", mechanism, compute)))


def test_histograms(site: Site, probabilities: list[np.ndarray]) -> np.ndarray:
    """One row of histograms for each way in which the test patients were scored."""
    split = site.catalogue.split("test")
    sensitivity = site.plan.task.histogram_sensitivity * len(probabilities) ** 0.5
    mechanism = site.schedule.single_release(clip=sensitivity)

    def compute() -> bytes:
        weights = _weights(split.patients, mechanism)
        require_finite(np.array(probabilities))
        rows = np.array(
            [site.plan.task.histograms(scored, split.labels, weights) for scored in probabilities]
        )
        return _to_bytes(_noised(rows, mechanism))

    return np.load(io.BytesIO(_once(site, "test metrics", "test", mechanism, compute)))


def _once(
    site: Site, name: str, split: str, mechanism: Mechanism | None, compute: Callable[[], bytes]
) -> bytes:
    budget, study = site.budget, site.plan.study_id
    answers = Store(site.folder / "answers" / split)
    digest = budget.answer_to(study, name)
    if digest is None:
        # A charge without an answer was cut short before anything left, so it pays for this attempt.
        budget.charge(site.plan, name, split, mechanism, limit=site.home.settings.policy.max_epsilon_total)
        try:
            digest = budget.bind(study, name, answers.put(compute()))
        except RangeError:
            budget.bind(study, name, _OUT_OF_RANGE)
            raise
        answers.keep_only({digest})
        site.home.log("released", study=study, release=name, digest=digest, epsilon=site.epsilon)
    if digest == _OUT_OF_RANGE:
        raise RangeError(f"The site's answer to {name} was out of range, and is not drawn again.")
    if not answers.path(digest).exists():
        raise StaleError(f"The site has answered {name} and moved on. It never answers twice.")
    return answers.get(digest)


def _pack(site: Site, terms: RoundTerms, state: State, values: np.ndarray, statistics: int) -> bytes:
    carry = carry_of(site.plan, state)
    if site.plan.settings.encryption.enabled:
        length, weight = len(values) + statistics, weight_of(site.plan, site.member)
        key, encoding = site.keyring[terms.key_epoch], Encoding.of(site.plan, terms, length)
        integers = encoding.quantise(values, weight=weight, statistics=statistics)
        payload = key.bfv.encrypt(integers, encoding.width, bound=encoding.bound(weight))
        carry = key.lock(carry, terms.model_dump_json().encode())
    elif np.isfinite(values).all():
        length, payload = len(values), values.astype("<f4").tobytes()
    else:
        raise RangeError("The update holds a value that is not finite. Lower training.learning_rate.")
    return Update(terms=terms, site=site.member.name, length=length, carry=carry, payload=payload).to_bytes()


def _noised(total: np.ndarray, mechanism: Mechanism | None) -> np.ndarray:
    return total if mechanism is None else mechanism.add_noise(total)


def _weights(patients: np.ndarray, mechanism: Mechanism | None) -> np.ndarray:
    return np.ones(len(patients)) if mechanism is None else patient_weights(patients)


def _to_bytes(values: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()
