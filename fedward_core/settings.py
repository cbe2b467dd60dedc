"""What a user can set about a study. Each default and bound stands here once; the studies override them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from fedward_core.schema import OneOf, Schema
from fedward_core.tasks import TASKS
from fedward_core.variants import NOISE_PLACEMENTS, TRAINING_ROUNDS

MAX_SITES = 1000
MAX_ENSEMBLE_HOSPITALS = 10

_WHOLE_NUMBER = BeforeValidator(TypeAdapter(int).validate_python)  # So that a quoted "28" is 28 here too.
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Delta = Annotated[float, Field(ge=1e-12, le=1e-2)]
Epsilon = Annotated[float, Field(ge=0.05, le=200)]
Statement = Annotated[str, Field(max_length=5000)]
Hex32 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Columns(Schema):
    """The table's own header for each column, where it is not the usual one."""

    image: str = "image"
    """The header of the image's path."""
    label: str = "label"
    """The header of the class."""
    patient: str = "patient"
    """The header of the patient id."""
    site: str = "site"
    """The header of the hospital."""
    split: str = "split"
    """The header of the split."""
    case: str = "case"
    """The header of the id that the images of one case share."""


class DataSettings(Schema):
    """Where one machine finds its images. Never part of the plan."""

    path: str | None = None
    """A table, a folder of class folders, or a MedMNIST `.npz`."""
    root: str | None = None
    """The folder under which a table's images lie. Empty means the table's own."""
    medmnist: str | None = None
    """A MedMNIST set to download, such as `pathmnist`."""
    medmnist_size: Annotated[Literal[28, 64, 128, 224], _WHOLE_NUMBER] = 28
    """The side of the MedMNIST images to download."""
    generated: Annotated[int, Field(ge=10, le=1_000_000)] | None = None
    """How many generated tiles to use when no real data is named."""
    columns: Columns = Columns()
    aliases: dict[str, str] = Field(default_factory=dict)
    """Other spellings of the classes, as `{spelling: class}`."""
    val_fraction: Annotated[float, Field(gt=0, le=0.45)] = 0.15
    """The share of patients kept for validation, where the data names no split."""
    test_fraction: Annotated[float, Field(gt=0, le=0.45)] = 0.15
    """The share of patients kept for testing, where the data names no split."""
    from_train: tuple[Literal["val", "test"], ...] | None = None
    """Splits to take from the patients that the data marks for training. Empty means those that have no folder."""
    layout: str | None = None
    """What each level of folders is, from `split`, `site`, `class`, `patient` and `*`, as in `class/patient`."""
    exclude: tuple[str, ...] = ()
    """Folders or patterns of files to leave out of a folder of images, such as `unlabelled` or `*_thumb.png`."""
    patient_pattern: str | None = None
    """A regular expression whose first group finds the patient id in an image's path."""
    patient_ids: Literal["shared", "per_site", "per_folder"] | None = None
    """Whether an id means one person everywhere, or each site or class folder numbers its own patients."""
    similar_ids: Literal["same", "different"] | None = None
    """Whether ids that differ only in leading zeros or punctuation, such as `007` and `7`, are one person."""
    placeholders: tuple[str, ...] = ()
    """Further patient ids that name nobody, and are read as empty."""
    unit: Literal["patient", "lesion", "case"] | None = None
    """What the ids stand for, where their column's name misleads."""
    uncertain: Literal["ignore", "negative", "positive"] = "ignore"
    """How to read a finding that is marked -1. `ignore` leaves it out of training and scores."""
    blank: Literal["ignore", "negative"] | None = None
    """How to read a blank among findings. Empty means negative in a finding's column, and a problem in a list."""
    unlabelled: tuple[str, ...] = ()
    """Findings that this site does not label. They go on its card, and it then trains and scores none of them."""

    @field_validator("layout")
    @classmethod
    def _refuse_unknown_levels(cls, layout: str | None) -> str | None:
        roles = [role for role in (layout or "class").split("/") if role != "*"]
        if "class" not in roles or len(set(roles) & {"split", "site", "class", "patient"}) < len(roles):
            raise ValueError(f'"{layout}" must name class, and may name split, site and patient, each once.')
        return layout

    @field_validator("patient_pattern")
    @classmethod
    def _refuse_broken_patterns(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f'"{pattern}" is not a regular expression: {error}.') from None
        return pattern


class PartitionSettings(Schema):
    """How a simulation deals one data set out to sites."""

    by: Literal["auto", "site", "iid", "dirichlet"] = "auto"
    """`auto` follows the `site` column if there is one, and is `iid` otherwise."""
    hospitals: Annotated[int, Field(ge=1, le=MAX_SITES)] = 3
    """How many hospitals, unless the `site` column says."""
    sites_per_hospital: Annotated[int, Field(ge=1, le=MAX_SITES)] = 1
    """How many sites share each hospital's patients."""
    alpha: Positive = 0.5
    """The Dirichlet concentration: smaller is more skewed."""


class Pin(Schema):
    """What a model's name stood for when the plan was issued."""

    source: Annotated[str, Field(max_length=500)]
    """A repository on the Hugging Face hub, or a file's URL."""
    revision: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")] | None = None
    """The repository's commit."""
    file: Annotated[str, Field(max_length=200)] | None = None
    """The name of the weights' file."""
    sha256: Hex32 | None = None
    """That file's digest."""
    config: Annotated[str, Field(max_length=2**16)] | None = None
    """For a model that is named by its repository: its architecture and input, as JSON."""


class ModelSettings(Schema):
    name: str = "net"
    """A timm classifier, a Hugging Face `owner/repository`, `alexnet`, `net`, `lenet`, `mini_resnet` or `net3d`."""
    pretrained: bool = False
    """Start from the published weights."""
    weights_sha256: Hex32 | None = None
    """Take the pretrained weights from the local safetensors file with this digest; nothing is downloaded."""
    pin: Pin | None = None
    """The published weights' source, revision and digest. It is filled in when the plan is issued."""
    image_size: Annotated[int, Field(ge=16, le=1024)] = 28
    """The side, in pixels, that every image is resized to."""
    input: Literal["image", "images", "volume"] = "image"
    """What one case is made of. A simulation tells from the data unless it is set."""
    max_volume_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """For volumes, a cap on `image_size`, since each volume is many views."""
    slices: Annotated[int, Field(ge=0, le=256)] = 1
    """With `train: head`, how many slices across each axis of a volume are shown beside its projections."""
    window: tuple[float, Positive] | None = None
    """`[centre, width]` of the values shown in grey images of over 8 bits, such as `[40, 400]` Hounsfield units."""
    decoding: Annotated[Literal[1, 2], _WHOLE_NUMBER] = 1
    """The version of the rules for decoding images. Every study sets 2; models of fedward 0.1 keep 1."""
    upright: bool = False
    """Images have a top, so `training.augment` never turns them upside down. Every study sets it."""
    head: Literal["linear", "fedvitbloc"] = "linear"
    """One linear layer, or FedViTBloc's convolution and two hidden layers."""
    train: Literal["all", "last", "lora", "head"] = "all"
    """What is trained: everything, the last blocks, LoRA adapters, or the head on cached features."""
    last_blocks: Count = 2
    """With `train: last`, how many blocks."""
    lora_rank: Annotated[int, Field(ge=1, le=256)] = 4
    """With `train: lora`, the adapters' rank."""
    feature_blocks: tuple[int, ...] | None = (-1,)
    """With `train: head`, the blocks that the features come from. Empty means those that suit the backbone."""
    pooling: tuple[Literal["class", "mean", "focus"], ...] = ()
    """What is taken of each block: its class token, its mean patch, or a mean that favours the middle."""
    focus: Annotated[float, Field(ge=0.05, le=10)] | None = None
    """The width of `focus` pooling's Gaussian, as a share of a side; 0.16 if empty. Alone, it chooses that pooling."""
    int8: bool = False
    """With `train: head`, a processor without bfloat16 may compute the features in 8-bit integers."""
    views: Annotated[Literal[1, 2, 4], _WHOLE_NUMBER] = 1
    """With `train: head`, how many flips of each image the features are averaged over."""
    centre: bool = False
    """Subtract the study's private mean from the features. Only for a linear head."""

    @property
    def is_3d(self) -> bool:
        """Whether the network reads a volume's voxels, rather than images."""
        return self.name == "net3d"

    @property
    def chosen_input(self) -> str | None:
        """The input if the user set one. Otherwise a simulation reads it from the data."""
        return self.input if "input" in self.model_fields_set else None

    @model_validator(mode="wrap")
    @classmethod
    def _cap_the_size_of_volumes(cls, values: Any, parse: Callable[[Any], Self]) -> Self:
        model = parse(values)
        if model.input == "volume" and model.image_size > (model.max_volume_size or model.image_size):
            return model.model_copy(update={"image_size": model.max_volume_size})
        return model

    @model_validator(mode="after")
    def _refuse_what_would_be_ignored(self) -> Self:
        if self.decoding == 1 and self.window:
            raise ValueError("Version 1 of decoding has no window. Set decoding=2.")
        if self.focus and self.pooling and "focus" not in self.pooling:
            raise ValueError("focus is the width of one kind of pooling. Add focus to pooling, or remove it.")
        if len(set(self.pooling)) < len(self.pooling):
            raise ValueError(f"pooling is {list(self.pooling)}. Name each kind once.")
        return self


class TrainingSettings(Schema):
    exchange: Annotated[str, OneOf(*TRAINING_ROUNDS)] = "weights"
    """`weights` is FedAvg over local steps. `gradients` takes one step a round on the sites' summed gradient."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    """With `exchange: gradients` it is always SGD."""
    learning_rate: Positive | None = None
    """With `exchange: gradients`, leave it empty to derive it from ε and the declared sizes."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum."""
    batch_size: Count | None = 64
    """Images per step at each site (the expected number, under patient privacy). Empty means all."""
    local_epochs: Annotated[int, Field(ge=1, le=1000)] = 1
    """With `exchange: weights`, passes over a site's images per round."""
    augment: bool = True
    """Mirror training images at random. Cached features are not augmented."""
    sites_per_round: Count | None = None
    """k: how many of a group's sites train each round. Empty means all."""
    min_sites: Count = 1
    """The fewest updates from which a group's round is made."""
    min_hospitals: Count | None = None
    """The fewest hospitals in a joint round. Empty means `privacy.colluders` + 2 if that many train, else up to 3."""
    deadline: Positive = 3600
    """Seconds that the coordinator waits for the sites in each exchange."""


class SiteLevelPrivacy(Schema):
    """FedViTBloc's server step, which hides a whole site's updates."""

    epsilon: Epsilon = 8
    """Its own ε."""
    delta: Delta = 1e-3
    """Its own δ."""
    clip: Positive = 1.0
    """The largest L2 norm of one site's update in a round."""


class PrivacySettings(Schema):
    enabled: bool = True
    """Patient-level differential privacy."""
    epsilon: Epsilon = 8
    """The most that the whole study costs any patient."""
    delta: Delta = 1e-5
    """The δ of (ε, δ)."""
    noise: Annotated[str, OneOf("auto", *NOISE_PLACEMENTS)] = "auto"
    """Who adds the noise. `auto` is `shared` wherever that is valid, and `sites` elsewhere."""
    colluders: Annotated[int, Field(ge=1, le=MAX_SITES)] | None = None
    """How many hospitals of a joint study may collude with the coordinator. Empty means any minority, at least one."""
    clip: Positive = 1.0
    """The largest L2 norm of one patient's gradient."""
    site_level: SiteLevelPrivacy | None = None


class EncryptionSettings(Schema):
    enabled: bool = True
    """Without it the coordinator sees updates and models: for a hospital's own SuperLink, and baselines."""
    range: Positive = 8.0
    """How far a weight may move from its initial value. A round that exceeds it stops with an error."""


class EnsembleSettings(Schema):
    models: tuple[ModelSettings, ...] = ()
    """The architectures, dealt to hospitals in turn. What an entry leaves out comes from `model`."""
    brought: dict[str, Hex32] = Field(default_factory=dict)
    """Hospitals that bring a finished model instead of training one, as `{hospital: model id}`."""
    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    """What the weights are tuned for."""
    routing: bool = False
    """Give more say on each image to hospitals whose images are like it. It needs centred heads on one backbone."""
    parties: Literal["two", "all"] = "two"
    """Who holds shares in encrypted inference: the two owners, or every hospital."""
    retrain_alone: bool = True
    """For its `alone` model, a site trains its hospital's network further. Otherwise it refits just the last layer."""
    query_budget: Count = 100_000
    """How many images each serving site answers for each other site. It limits work, and keeps no model secret."""


class LedgerSettings(Schema):
    rpc: str | None = None
    """The consortium chain's JSON-RPC address. Empty means the embedded chain."""
    hospital_rpc: dict[str, str] = Field(default_factory=dict)
    """In an ensemble, a hospital's own chain for its training records, as `{hospital: address}`."""
    min_size: Annotated[int, Field(ge=1)] = 1
    """The smallest declared size with which a site may train."""
    reward_pool: Annotated[int, Field(ge=0, lt=2**96)] = 0
    """Wei that the coordinator puts up, shared by declared size over the rounds contributed to."""
    keep_versions: Count = 5
    """How many of each group's latest model versions the store keeps."""


class ReportSettings(Schema):
    baseline: bool = True
    """Each site fits its `alone` and `adapted` models at the study's end, to compare. Otherwise on first use."""
    release_baseline: bool = False
    """Sites also release test counts of their hospital's own ensemble member or, with privacy off, of `alone`."""
    curve_points: Annotated[int, Field(ge=0)] = 20
    """At how many rounds each site scores the model on its validation images, for itself."""
    tensorboard: bool = False
    """Also write the curves under `out/tensorboard`."""


class AboutSettings(Schema):
    """What the approval page tells a privacy officer. These are promises between people, which no code enforces."""

    purpose: Statement = ""
    """What the study is for."""
    responsible: Statement = ""
    """Who answers for the study, and how to reach them."""
    data_source: Statement = ""
    """Which images the sites are to use, and on what legal basis."""
    retention: Statement = ""
    """How long models and records are kept."""
    permitted_use: Statement = ""
    """What members may do with the model."""


class StudySettings(Schema):
    """Everything that the hospitals agree on, apart from who they are."""

    name: Annotated[str, Field(min_length=1, max_length=100)] = "study"
    """A label for people."""
    kind: Literal["joint", "ensemble"] = "joint"
    """One model for all hospitals, or one per hospital."""
    rounds: Annotated[int, Field(ge=0, le=100_000)] = 10
    """Training rounds. Only a survey has none."""
    survey: bool = False
    """Spend the whole ε on class counts and average features, and train nothing. `study=survey` sets it."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes partitions, initial weights and who trains when. It never touches noise, sampling or keys."""
    classes: tuple[str, ...] = ()
    """The class names, in order. A simulation reads them from the data if empty."""
    task: str = "multiclass"
    """What a label is: one class (`multiclass`), several findings (`multilabel`) or a grade (`ordinal`)."""
    start_from: dict[str, Hex32] = Field(default_factory=dict)
    """Final models of earlier studies to continue from, as `{group: model id}`. A joint group is `all`."""
    about: AboutSettings = AboutSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    privacy: PrivacySettings = PrivacySettings()
    encryption: EncryptionSettings = EncryptionSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    ledger: LedgerSettings = LedgerSettings()
    report: ReportSettings = ReportSettings()

    @property
    def round_kind(self) -> Any:
        """The `TrainingRound` class that `training.exchange` names."""
        return TRAINING_ROUNDS[self.training.exchange]

    def for_input(self, input: str) -> Self:
        """These settings, with every model reading the kind of case that the data turned out to have."""
        values = self.model_dump()
        for model in (values["model"], *values["ensemble"]["models"]):
            model["input"] = input
        return self.parse(values, source="settings")

    @field_validator("task")
    @classmethod
    def _refuse_unknown_tasks(cls, name: str) -> str:
        if name not in TASKS:
            raise ValueError(f'"{name}" is not a task that fedward trains. Choose one of {list(TASKS)}.')
        return name

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if not (self.rounds or self.survey):
            raise ValueError(
                "rounds is 0. It must be greater than or equal to 1, unless you mean study=survey."
            )
        if self.survey and (self.rounds or self.kind != "joint" or not self.model.centre or self.start_from):
            raise ValueError(
                "A survey needs rounds=0, kind=joint, model.centre=true and no start_from. Use study=survey."
            )
        placement = NOISE_PLACEMENTS.get(self.privacy.noise) if self.privacy.enabled else None
        for variant in filter(None, (placement, self.round_kind)):
            if objection := variant.objection_to(self):
                raise ValueError(objection)
        if self.privacy.site_level and not self.encryption.enabled:
            raise ValueError(
                "The coordinator may add noise only to a sum that it cannot read. Set encryption.enabled=true."
            )
        if self.kind == "joint" and (self.ledger.hospital_rpc or self.ensemble.brought):
            raise ValueError("ledger.hospital_rpc and ensemble.brought are for ensembles. Remove them.")
        if self.ledger.reward_pool and self.ledger.hospital_rpc:
            raise ValueError(
                "Rewards follow the training records, which ledger.hospital_rpc hides. Keep one."
            )
        if self.report.release_baseline and not self.report.baseline:
            raise ValueError("report.release_baseline needs a baseline. Set report.baseline=true.")
        if self.report.release_baseline and self.kind == "joint" and self.privacy.enabled:
            raise ValueError(
                "A site's own baseline is trained without noise, so no ε covers its metrics. "
                "Set report.release_baseline=false; each site still sees its own."
            )
        for model in (self.model, *self.ensemble.models):
            if model.input != self.model.input:
                raise ValueError(
                    "All models read the same cases. Set input under model, not in ensemble.models."
                )
            fits = (model.train, model.head) == ("head", "linear")
            if model.centre and (not fits or self.privacy.site_level):
                raise ValueError(
                    "model.centre needs a linear head on frozen features, without privacy.site_level. "
                    "Set model.centre=false."
                )
        return self
