"""`fedward simulate --dry-run`: a study's time, traffic, disk and ε, scaled up from a short measurement."""

import math
import random
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch

from clients.global_model import Blueprint, encoding_for
from clients.site import Site
from fedward import measurement
from fedward.measurement import Bench, Cipher
from fedward.noise_warning import noise_warning
from fedward_core.aggregation import aggregation_of
from fedward_core.cores import usable_cores
from fedward_core.dp.accounting import epsilon_of
from fedward_core.dp.schedule import Schedule
from fedward_core.encoding import capacity_of
from fedward_core.folders import RunFolder
from fedward_core.guarantee import Guarantee
from fedward_core.models.classifier import Classifier
from fedward_core.plan import Plan
from fedward_core.rounds import training_round
from fedward_core.terminal import print_table
from fedward_core.text import duration, size
from fedward_core.training.feature_cache import count_cached
from fedward_core.training.hardware import Hardware
from fedward_core.training.inputs import MEMORY_BYTES
from fedward_core.training.passes import rows_per_pass
from fedward_core.versions import RoundTerms
from sim import world
from sim.engines import Engine, choose_engine, sites_at_once
from sim.homes import home_of
from sim.settings import SimulationSettings

# What is not measured, as it would need the engine to start. docs/results.md says where these come from.
START_SECONDS = {"process": 3.0, "flower": 13.0}
SECONDS_PER_EXCHANGE = {"process": 0.02, "flower": 0.05}
CPU_SECONDS_PER_MESSAGE = {"process": 0.015, "flower": 0.06}
DISK_PER_MESSAGE = 7_000
"""Its ledger record, evidence and log lines."""
DISK_PER_SITE = 150_000
"""Mostly the group key, at the site and sealed for it."""

_SAMPLED_IMAGES = 200


@dataclass
class Forecast:
    """What a study would cost. Traffic and disk are in bytes, by what they are for."""

    plan: Plan
    epsilon: float | None
    engine: Engine
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """On this machine when it is otherwise idle, by kind of work."""
    traffic: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    disk: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    warnings: list[str] = field(default_factory=list)


def print_estimate(settings: SimulationSettings) -> None:
    """Show the `estimate` as a table."""
    found = estimate(settings)
    guarantee = Guarantee.of(found.plan, epsilon=found.epsilon)
    warnings = filter(None, [guarantee.warning, *found.warnings])
    rows = [("Study", f"{settings.name}: {len(found.plan.members)} sites, {settings.rounds} rounds")]
    for title, parts, show in (
        ("Time", found.seconds, duration),
        ("Traffic", found.traffic, size),
        ("Disk", found.disk, size),
    ):
        rows.append((title, f"about {show(sum(parts.values()))}"))
        rows += [(f"  {name}", f"  {show(value)}") for name, value in parts.items() if len(parts) > 1]
    print_table(["", ""], [*rows, ("Privacy", guarantee.short()), *(("Warning", text) for text in warnings)])
    print(
        "This was a dry run: nothing was kept, and no privacy was spent. Times are for this machine, when idle."
    )


def estimate(settings: SimulationSettings) -> Forecast:
    """Plan the study in a temporary folder and measure its parts. A plan that is not valid raises as usual."""
    world.claim_folder(settings)
    with tempfile.TemporaryDirectory(prefix="fedward-dry-run-") as scratch:
        started = time.process_time()
        run = world.create(settings.model_copy(update={"out": f"{scratch}/run"}))
        plan = RunFolder(run).plan()
        found = Forecast(
            plan, _epsilon(plan), choose_engine(plan) if settings.engine == "auto" else settings.engine
        )
        found.seconds["starting"] = START_SECONDS[found.engine] + time.process_time() - started
        found.disk["run folder"] = sum(path.stat().st_size for path in run.rglob("*") if path.is_file())
        sites = [Site(home_of(run, plan, member.name), plan) for member in plan.members]
        _add_exchanges(found)
        for blueprint in dict.fromkeys(Blueprint.of(plan, group) for group in plan.groups):
            groups = [group for group in plan.groups if Blueprint.of(plan, group) == blueprint]
            model = blueprint.build(sites[0].home.weights)
            _Workload(found, model, groups, sites, Path(scratch, "cache")).add()
            for group in groups:
                trainers = [site for site in sites if site.member in plan.trainers_of(group)]
                if group in plan.training_groups and (
                    warning := noise_warning(trainers, model.parameter_count)
                ):
                    found.warnings.append(warning if len(plan.groups) == 1 else f"{group}: {warning}")
    return found


class _Workload:
    """All the work that one architecture causes."""

    def __init__(
        self, found: Forecast, model: Classifier, groups: list[str], sites: list[Site], cache: Path
    ) -> None:
        self.found, self.model, self.groups, self.sites = found, model, groups, sites
        self.plan, self.settings = found.plan, found.plan.settings
        self.owners = [site for site in sites if site.group in groups]
        self.images = [
            record.image
            for site in sites
            for record in site.catalogue.records
            if site in self.owners or record.split != "train"
        ]
        sample = random.Random(0).sample(self.images, min(len(self.images), _SAMPLED_IMAGES))
        kept = sites[0].home.cache
        cached = count_cached(model.backbone, sample, kept) if model.backbone else 0
        self.uncached = len(self.images) * (1 - cached / len(sample))
        # Where all features are cached, the backbone need not even be loaded.
        self.bench = Bench(model, sample, cache if self.uncached else kept)

    def add(self) -> None:
        self._add_features()
        if not self.settings.survey:
            self._add_training()
            self._add_updates()
        if self.settings.kind == "ensemble":
            self._add_encrypted_inference()

    def _add_features(self) -> None:
        if (backbone := self.model.backbone) and self.uncached:
            self.found.seconds["starting"] += measurement.timed(backbone.load)
            extraction = self.bench.extraction(backbone)
            self._spend("extracting features", extraction.of(len(self.owners), self.uncached))
            self.found.disk["feature cache"] += self.uncached * (4 * backbone.width + 256)

    def _add_training(self) -> None:
        settings, kind = self.settings, training_round(self.plan, self.groups[0])
        mechanism = kind.mechanism(self.owners[0].member, settings.rounds)
        loading, prediction = self.bench.loading(), self.bench.prediction()
        step = self.bench.step(kind, mechanism)
        # A joint study's sites train the network twice more, alone and to adapt it.
        own_models = 2 if settings.kind == "joint" else int(settings.ensemble.retrain_alone)
        trains_alone = own_models and settings.report.baseline and self.model.backbone is None
        alone = self.bench.step(kind, None) if trains_alone and mechanism else step
        # Any of Ray's workers may serve any site, so each comes to load every site's images.
        copies = sites_at_once(len(self.sites)) if self.found.engine == "flower" else 1
        self._spend("reading images", loading * len(self.images) * copies)
        for site in self.owners:
            kind = training_round(self.plan, site.group)
            rate, held, cost = (
                kind.sample_rate(site.member),
                site.member.size,
                kind.cost(site.member, self.model),
            )
            steps, images = settings.rounds * cost.steps, settings.rounds * cost.images
            if site.group in self.plan.training_groups:
                share = self._chosen(site.group) / len(self.plan.trainers_of(site.group))
                # Private steps draw a whole batch each, and pad their last pass, which is half full on average.
                drawn = (
                    steps * (rate * held + rows_per_pass(self.model.input_shape) / 2) if mechanism else images
                )
                self._spend("training", share * step.of(steps, drawn))
                if self.model.backbone is None and held * math.prod(self.model.input_shape) > MEMORY_BYTES:
                    self._spend("reading images", share * images * loading)
            points = min(settings.report.curve_points, settings.rounds)
            scored = points * len(site.catalogue.split("val")) + len(site.catalogue.split("test"))
            self._spend("scoring and baselines", prediction.of(points + 1, scored))
            if trains_alone:
                self._spend("scoring and baselines", own_models * alone.of(steps, images))

    def _add_updates(self) -> None:
        settings, model, found = self.settings, self.model, self.found
        plan, kind = self.plan, training_round(self.plan, self.groups[0])
        trainers = plan.trainers_of(kind.group)
        terms = RoundTerms(
            study=plan.study_id,
            group=kind.group,
            round=settings.rounds,
            parent="",
            key_epoch=0,
            capacity=capacity_of(plan, kind.group),
            members=tuple(site.name for site in trainers),
        )
        aggregation, encoding = aggregation_of(plan), encoding_for(plan, terms, model)
        cipher = (
            measurement.cipher(encoding.length, encoding.width) if aggregation.needs_group_key else Cipher()
        )
        carry = 4 * kind.cost(trainers[0], model).carried
        update, version = (payload + carry for payload in aggregation.sizes(encoding))
        rounds = settings.rounds
        for group in set(self.groups) & set(self.plan.training_groups):
            chosen, sites = self._chosen(group), len(self.plan.sites_of(group))
            self._spend(
                "encryption",
                rounds * (chosen * (cipher.encrypt + cipher.add) + sites * cipher.decrypt),
                gpu=False,
            )
            found.traffic["updates from sites"] += rounds * chosen * update
            found.traffic["models to sites"] += rounds * sites * version
            kept = min(rounds, max(settings.ledger.keep_versions, 2))
            found.disk["run folder"] += kept * version + sites * (update + 4 * len(model.vector()))

    def _add_encrypted_inference(self) -> None:
        seconds, traffic = self.bench.encrypted_inference()
        # Each further party receives and sends about what one of the two does.
        parties = len(self.plan.groups) / 2 if self.settings.ensemble.parties == "all" else 1
        for group in self.groups:
            askers = [site for site in self.sites if site.group != group]
            images = sum(len(site.catalogue) - site.member.size for site in askers)
            self._spend("encrypted inference", parties * seconds.of(2 * len(askers), images), gpu=False)
            self.found.traffic["encrypted inference"] += parties * traffic.of(2 * len(askers), images)

    def _chosen(self, group: str) -> int:
        """How many of the group's sites train in one round."""
        return self.settings.training.sites_per_round or len(self.plan.trainers_of(group))

    def _spend(self, work: str, seconds: float, *, gpu: bool = True) -> None:
        """Sites work side by side, in waves, so the last wave may leave cores idle."""
        sites = len(self.sites)
        units = (
            torch.cuda.device_count() if gpu and Hardware.detect().device.type != "cpu" else usable_cores()
        )
        at_once = min(sites, units)
        self.found.seconds[work] += seconds / units * math.ceil(sites / at_once) * at_once / sites


def _add_exchanges(found: Forecast) -> None:
    plan = found.plan
    exchanges = len(Schedule(plan).rounds) + (5 if plan.settings.kind == "ensemble" else 3)
    messages = exchanges * len(plan.members)
    found.seconds["messages and ledger"] = (
        exchanges * SECONDS_PER_EXCHANGE[found.engine]
        + messages * CPU_SECONDS_PER_MESSAGE[found.engine] / usable_cores()
    )
    found.disk["run folder"] += messages * DISK_PER_MESSAGE + len(plan.members) * DISK_PER_SITE


def _epsilon(plan: Plan) -> float | None:
    """The most ε at any site. Splits share no patient, so it is the larger of training's and one test release's."""
    schedule, delta = Schedule(plan), plan.settings.privacy.delta
    if (single := schedule.single_release(clip=1)) is None:
        return None
    by_size = {member.size: member for member in plan.members}
    courses = (
        [schedule.for_round(member, round_) for round_ in schedule.rounds] for member in by_size.values()
    )
    return max(epsilon_of([single], delta), *(epsilon_of(filter(None, course), delta) for course in courses))
