"""The settings that every method shares. Flags are generated from these dataclasses.

A value of None is spelled `auto` on the command line. This module stays free of
TensorFlow and scikit-learn, so that `--help` and a bad flag answer at once.
"""

import dataclasses
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from common.errors import UserError

XLSA17_URL = "https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip"
IMAGE_ENCODER = "hf://facebook/dinov2-small"
NAMES_ENCODER, PROMPT = "hf://google/siglip2-base-patch16-224", "this is a photo of {}."
TEXT_ENCODER = "hf://sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# How pictures and texts are prepared for an encoder. Raise it when a change alters the vectors.
# A stored model keeps its own, and 1 is that of run folders of format 2.
RECIPE = 4
DEVICES = ("auto", "gpu", "cpu")
MEAN_CLASSIFIERS = ("centroid", "dot")
FIGURE_FORMATS = ("png", "pdf", "svg")
ENCODER_HELP = "a KerasHub preset, an hf:// name or a folder"
RECIPE_HELP = "1 and 2 give the vectors of formats 2 and 3, and 3 keeps to float32"
NAMES_HELP = "the SigLIP model that matches photographs with names: an hf:// name or a folder"
PROMPT_HELP = "the words around a class's name, which goes where {} is"


_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


Values = Mapping[str, Any]


def setting(
    default: Any,
    help: str,
    choices: tuple[str, ...] = (),
    used_if: Callable[[Values], object] | None = None,
    alone: float | None = None,
    required: bool = False,
    **bounds: float,
) -> Any:
    """A dataclass field with its help text and its allowed values.

    `used_if` says, from all of a run's settings, whether this one has any effect.
    `alone` is the value of a flag that is given without one.
    """
    metadata: dict[str, Any] = {"help": help, "choices": choices, "used_if": used_if}
    metadata |= {"bounds": bounds, "alone": alone, "required": required}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Group:
    """A group of settings, checked on construction.

    A subclass gives an inherited setting another default by naming it: `batch_size: int = 64`.
    """

    def __init_subclass__(cls) -> None:
        bases = filter(dataclasses.is_dataclass, cls.__bases__)
        inherited = {
            each.name: each.metadata for base in bases for each in dataclasses.fields(base)
        }
        for name, value in [*vars(cls).items()]:
            if name in inherited and not isinstance(value, dataclasses.Field):
                setattr(cls, name, dataclasses.field(default=value, metadata=inherited[name]))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata.get("choices")
            if value is None:
                continue
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"--{field.name}={value} must be a finite number")
            if isinstance(value, str) and value.splitlines() not in ([], [value]):
                raise UserError(f"--{field.name} must not contain a line break")
            if choices and value not in choices:
                raise UserError(f"--{field.name}={value} must be one of {', '.join(choices)}")
            for kind, bound in field.metadata.get("bounds", {}).items():
                if not _BOUNDS[kind](value, bound):
                    limit = f"{kind.replace('_', ' ')} {bound}"
                    raise UserError(f"--{field.name}={value} must be {limit}")


def _validated(values: Values) -> bool:
    return values["validate"]


def _trains_gan(values: Values) -> bool:
    return "critic_hidden_size" in values and not values.get("prototypes_only")


def _whitened(values: Values) -> bool:
    return values["scaling"] == "whiten"


def _linear_classifier(values: Values) -> bool:
    return values["classifier"] in ("softmax", "svm")


def _reading(*kinds: str) -> Callable[[Values], bool]:
    """`reads` is no setting: it lists the kinds of input that the dataset turned out to have."""
    return lambda values: any(kind in values["reads"] for kind in kinds)


@dataclass(frozen=True)
class DataSettings(Group):
    """Data"""

    dataset: str = setting("DIGITS", "AWA1, AWA2, APY, SUN, CUB, FLO, NAB, DIGITS or a folder")
    split: str | None = setting(None, "auto is PS, or SCS for NAB", ("PS", "SCS", "SCE"))
    data_dir: str = setting("", "where the benchmarks are; empty is the user's cache folder")
    data_url: str = setting(XLSA17_URL, "the archive to fetch when a benchmark is missing")
    image_embedding: str = setting(
        "res101", "xlsa17 layout: features come from NAME.mat", used_if=_reading("xlsa17")
    )
    class_embedding: str = setting(
        "att", "xlsa17 layout: semantics come from NAME_splits.mat", used_if=_reading("xlsa17")
    )
    unseen_seed: int = setting(
        0, "redraw which classes are unseen; 0 keeps the data's own split", at_least=0
    )
    seen_test_share: float = setting(
        0.2, "own data: share of each seen class kept for testing; 0 trains on everything",
        used_if=_reading("own"), at_least=0, below=1,
    )  # fmt: skip
    images: str = setting(
        "", "xlsa17 layout: embed this folder's photographs in place of the stored features",
        used_if=lambda values: values["images"] and "xlsa17" in values["reads"],
    )  # fmt: skip
    image_encoder: str = setting(IMAGE_ENCODER, ENCODER_HELP, used_if=_reading("images"))
    text_encoder: str = setting(TEXT_ENCODER, ENCODER_HELP, used_if=_reading("text"))
    encoder_recipe: int = setting(
        RECIPE, RECIPE_HELP, used_if=_reading("images", "text"), at_least=1, at_most=RECIPE
    )
    skip_unreadable: bool = setting(
        False, "go on without photographs that cannot be read", used_if=_reading("images")
    )
    test: bool = setting(True, "--notest trains and validates without the test rows")


@dataclass(frozen=True)
class ProtocolSettings(Group):
    """Protocol"""

    preset: str = setting(
        "paper", "the packaged settings to start from", ("paper", "tuned", "printed")
    )
    seed: int = setting(0, "seeds weights, batches and noise", at_least=0)
    split_seed: int = setting(
        0, "seeds the validation classes and held-out rows", used_if=_validated, at_least=0
    )
    validate: bool = setting(True, "choose the length and auto values on held-out seen classes")
    validation_folds: int = setting(
        1, "validation passes to average", used_if=_validated, at_least=1, at_most=100
    )
    search_folds: int = setting(
        3, "folds for searches before training", used_if=_validated, at_least=1, at_most=100
    )
    validation_class_share: float = setting(
        0.2, "seen classes held out",
        used_if=lambda values: _validated(values) and values["validation"] == "random",
        above=0, below=1,
    )  # fmt: skip
    validation_row_share: float = setting(
        0.2, "other classes' rows held out", used_if=_validated, above=0, below=1
    )
    patience: int | None = setting(
        None, "epochs without a gain that end a validation pass; auto is --patience_updates",
        used_if=lambda values: _validated(values) and _trains_gan(values), at_least=1,
    )  # fmt: skip
    validation: str = setting(
        "random", "which classes are held out; official is the benchmark's val_loc",
        ("random", "official"), used_if=_validated,
    )  # fmt: skip
    # It bounds their time and memory on large data. No benchmark has this many training rows.
    search_rows: int = setting(
        60_000, "searches sample this many rows; 0 is all", used_if=_validated, at_least=0
    )


@dataclass(frozen=True)
class FitSettings(Group):
    """Features and semantics"""

    # The method's own defaults for the flags of other groups, such as `classifier`.
    run_defaults: ClassVar[Values] = {}

    normalisation: str | None = setting(
        "none",
        "rows to unit length, with root after a square root; standard gives features unit variance",
        ("none", "unit", "root", "standard"),
    )
    scaling: str = setting(
        "minmax",
        "minmax is [0, 1]; centre has one scale for all features; whiten uses the shrunk "
        "within-class covariance",
        ("minmax", "centre", "whiten", "none"),
    )  # fmt: skip
    shrinkage: float | None = setting(
        None, "whitening: weight of the identity", used_if=_whitened, above=0, at_most=1
    )
    class_span: bool = setting(
        True, "whitening: keep only the span of the class means", used_if=_whitened
    )
    error_whitening: float | None = setting(
        0.0, "whitening: weight of the prototypes' prediction errors", used_if=_whitened, at_least=0
    )
    ridge_gamma: float | None = setting(None, "kernel ridge: RBF width", above=0)
    ridge_penalty: float | None = setting(None, "kernel ridge: penalty", above=0)
    scale_semantics: bool = setting(True, "scale the semantics so that the largest is 1")
    semantic_components: int = setting(
        0, "reduce wider semantics to this size by PCA; 0 never does", at_least=0
    )
    origin: str | None = setting(
        "zero", "what normalisation measures each feature from", ("zero", "minimum", "mean"),
        used_if=lambda values: values["normalisation"] in ("unit", "root"),
    )  # fmt: skip
    widest_feature: float = setting(
        0.0, "scale down a feature whose range is over this many times the usual; 0 is off",
        at_least=0,
    )  # fmt: skip
    attribute_scaling: str | None = setting(
        "none", "range maps each attribute to [0, 1]", ("none", "range")
    )
    attribute_power: float | None = setting(1.0, "raise each attribute to this power", above=0)
    semantic_spectrum: float | None = setting(
        1.0, "raise the semantics' singular values to this power", above=0
    )
    rotate_semantics: bool = setting(False, "centre the semantics, on their principal axes")
    text_columns: int = setting(
        0, "how many of the semantics' last columns embed text; set for descriptions",
        used_if=lambda values: values["text_columns"], at_least=0,
    )  # fmt: skip
    text_weight: float | None = setting(
        None, "with attributes and text: the text's share of the variance",
        used_if=lambda values: values["text_columns"] or "text" in values["reads"],
        at_least=0, at_most=1,
    )  # fmt: skip
    match_variance: bool = setting(
        False, "add to synthesized rows the spread that they lack beside real ones"
    )


@dataclass(frozen=True)
class GanSettings(FitSettings):
    """Adversarial training"""

    epochs: int | None = setting(
        None, "passes over the data; with validation, a ceiling, and auto is none", at_least=1
    )
    batch_size: int = setting(48, "rows in a batch", at_least=1)
    learning_rate: float = setting(1e-4, "Adam's step size", above=0)
    beta1: float = setting(0.0, "Adam's first-moment decay", at_least=0, below=1)
    beta2: float = setting(0.9, "Adam's second-moment decay", at_least=0, below=1)
    critic_steps: int = setting(1, "critic updates for each generator update", at_least=1)
    noise_size: int | None = setting(32, "noise inputs; auto matches the semantics", at_least=1)
    hidden_size: int = setting(1024, "hidden units of the generating networks", at_least=1)
    critic_hidden_size: int = setting(64, "hidden units of a critic", at_least=1)
    init_stddev: float = setting(0.01, "standard deviation of the initial weights", above=0)
    output_activation: str | None = setting(
        None, "the generator's; auto is relu for minmax features", ("relu", "linear")
    )
    weight_averaging: float = setting(
        0.0, "decay of an average of the generator's weights; 0 is off", at_least=0, below=1
    )
    precision: str = setting("float32", "of the large matrix products", ("float32", "bfloat16"))

    probe: str = setting(
        "centroid", "the classifier that scores each epoch of validation", ("centroid", "softmax"),
        used_if=_validated,
    )  # fmt: skip
    patience_updates: int = setting(
        1000, "generator updates without a gain that end a validation pass",
        used_if=lambda values: _trains_gan(values) and not values["patience"], at_least=1,
    )  # fmt: skip
    max_epoch_updates: int = setting(
        0, "end an epoch after this many updates, so large data is probed sooner; 0 never does",
        used_if=lambda values: _trains_gan(values) and values["max_epoch_updates"], at_least=0,
    )  # fmt: skip
    probe_samples: int = setting(
        20, "rows for each class's mean in the centroid probe; 0 is up to 200, in opposite pairs",
        used_if=lambda values: _validated(values) and values["probe"] == "centroid", at_least=0,
    )  # fmt: skip

    @property
    def rectified_output(self) -> bool:
        if self.output_activation is None:
            return self.scaling == "minmax"
        return self.output_activation == "relu"


GAN_ONLY = GanSettings.__dataclass_fields__.keys() - FitSettings.__dataclass_fields__.keys()
# Without a GAN, each class is one predicted prototype.
ONE_PROTOTYPE: Values = {"samples_per_class": 1}


@dataclass(frozen=True)
class ScoringSettings(Group):
    """Classification (acts after training)"""

    classifier: str = setting(
        "nn", "centroid and dot use the distance to, and the product with, each class's mean",
        ("nn", "softmax", "svm", "centroid", "dot"),
    )  # fmt: skip
    seen_features: str = setting(
        "synthesized", "what stands for the seen classes", ("synthesized", "real")
    )
    samples_per_class: int | None = setting(None, "synthesized rows for each class", at_least=1)
    max_synthesized_rows: int = setting(100_000, "bounds an auto sample count", at_least=1)
    seen_offset: float | None = setting(None, "calibration: subtracted from seen classes' scores")
    classifier_epochs: int | None = setting(
        40, "softmax and SVM: passes; auto is 40, or 2,000 updates if that is more",
        used_if=_linear_classifier, at_least=1,
    )  # fmt: skip
    classifier_max_updates: int = setting(
        0, "softmax and SVM: most updates; 0 is no limit", used_if=_linear_classifier, at_least=0
    )
    classifier_batch_size: int = setting(
        128, "softmax and SVM: rows in a batch", used_if=_linear_classifier, at_least=1
    )
    classifier_learning_rate: float = setting(
        3e-3, "softmax and SVM: Adam's step size", used_if=_linear_classifier, above=0
    )
    svm_penalty: float = setting(
        1e-3,
        "SVM: weight of half the squared norm",
        used_if=lambda values: values["classifier"] == "svm",
        at_least=0,
    )
    paired_noise: bool = setting(
        False, "draw noise in opposite pairs, which steadies a class's mean"
    )
    shots: int = setting(
        0, "also score with this many test rows of each unseen class as examples",
        used_if=lambda values: values["shots"], at_least=0,
    )  # fmt: skip
    shot_draws: int = setting(
        10, "draws of those examples to average", used_if=lambda values: values["shots"], at_least=1
    )
    transductive: bool = setting(False, "also score after adapting to the unlabelled test rows")
    max_averaged_rows: int | None = setting(
        None, "centroid and dot hold no rows, and have this bound; auto is --max_synthesized_rows",
        used_if=lambda values: values["classifier"] in MEAN_CLASSIFIERS, at_least=1,
    )  # fmt: skip
    linear_samples: int = setting(
        0, "softmax and SVM on synthesized rows alone: the auto sample count; 0 tries several",
        used_if=lambda values: _linear_classifier(values) and values["linear_samples"], at_least=0,
    )  # fmt: skip
    classifier_bias: bool = setting(
        True,
        "softmax and SVM: a bias for each class, which AFRNet's Eq. 5 lacks",
        used_if=_linear_classifier,
    )
    report_best_test_epoch: bool = setting(
        False, "also report the best epoch on test rows, which is optimistic; trains a GAN twice",
        used_if=lambda values: values["report_best_test_epoch"],
    )  # fmt: skip
    names_weight: float | None = setting(
        0.0, "photographs: the share of the names' own scores beside the method's",
        used_if=_reading("names"), at_least=0, at_most=1,
    )  # fmt: skip
    names_encoder: str = setting(NAMES_ENCODER, NAMES_HELP, used_if=_reading("names"))
    prompt: str = setting(PROMPT, PROMPT_HELP, used_if=_reading("names"))
    distance: str = setting(
        "euclidean", "of nn and centroid", ("euclidean", "cosine"),
        used_if=lambda values: values["classifier"] in ("nn", "centroid"),
    )  # fmt: skip

    @property
    def reads_means(self) -> bool:
        """Whether the classifier needs no more of a class than the mean of its rows."""
        return self.classifier in MEAN_CLASSIFIERS

    def most_for_each(self, classes: int) -> int:
        """A class's share of the bound on all synthesized rows."""
        averaged = self.reads_means and self.max_averaged_rows
        most = max((averaged or self.max_synthesized_rows) // classes, 1)
        # Even, or one row would have no opposite.
        return most - most % 2 if self.paired_noise and most > 1 else most

    @property
    def means_are_features(self) -> bool:
        """False where the generator gives each class's weights, as a bilinear method's does."""
        return self.classifier != "dot"


@dataclass(frozen=True)
class RuntimeSettings(Group):
    """Machine and output"""

    device: str = setting(
        "auto", "gpus splits each batch among all visible GPUs", (*DEVICES, "gpus")
    )
    jit_compile: bool | None = setting(
        None, "use XLA; auto does in the commands, and not in the estimators", used_if=_trains_gan
    )
    tf32: bool = setting(False, "let a GPU round float32 products to TensorFloat-32")
    export: bool = setting(True, "save model.keras and generator.keras")
    checkpoint_seconds: float = setting(5.0, "least time between checkpoints", at_least=0)
    tensorboard: bool = setting(False, "log each epoch to the run folder's tensorboard/")
    figure_format: str = setting("png", "of the figures", FIGURE_FORMATS)


def has_effect(field: dataclasses.Field, values: Values) -> bool:
    """`values` are all of a run's settings, and `reads`."""
    if field.name in GAN_ONLY and values.get("prototypes_only"):
        return False
    return bool((field.metadata.get("used_if") or bool)(values))


@dataclass(frozen=True)
class RunSettings:
    """Everything that defines a run."""

    method: str
    data: DataSettings
    protocol: ProtocolSettings
    fit: FitSettings
    scoring: ScoringSettings
    runtime: RuntimeSettings
    # The settings that differ from what the presets alone would set.
    given: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def values(self) -> dict[str, Any]:
        """Every setting by its flag's name."""
        groups = (self.data, self.protocol, self.fit, self.scoring, self.runtime)
        return {name: value for group in groups for name, value in vars(group).items()}
