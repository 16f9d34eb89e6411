"""Refusing work that cannot fit in memory, before any of it is allocated."""

import psutil

from common.data.dataset import TrainingSet
from common.errors import UserError
from common.settings import GanSettings, RunSettings

FLOAT = 4


def require_memory(size: int, what: str) -> None:
    total = psutil.virtual_memory().total
    if size > total:
        raise UserError(
            f"{what} would need about {size // 10**9:,} GB of memory; "
            f"this machine has {total / 1e9:.0f} GB"
        )


def check_run(settings: RunSettings, train: TrainingSet) -> None:
    """Estimate a run's memory, and name its largest part if the whole is too large."""
    rows, width = train.features.shape
    classes, attributes = train.semantics.shape
    fit, scoring = settings.fit, settings.scoring
    # A nearest-neighbour classifier holds its rows in up to three copies.
    row = 3 * FLOAT * (min(width, classes) if fit.scaling == "whiten" and fit.class_span else width)
    synthesized = classes if scoring.seen_features == "synthesized" else len(train.unseen)
    batch = scoring.classifier_batch_size
    parts = {f"{rows:,} training rows": 3 * FLOAT * rows * width}
    if count := scoring.samples_per_class:
        parts[f"--samples_per_class={count}"] = row * count * synthesized
    parts[f"--classifier_batch_size={batch}"] = batch * (row + 3 * FLOAT * classes)
    if fit.scaling == "whiten" or settings.method == "eszsl":
        parts[f"the covariance of {width:,} features"] = 8 * FLOAT * width**2
    if fit.scaling == "whiten" or hasattr(fit, "prototypes"):
        parts[f"the kernel of {classes:,} classes"] = 8 * FLOAT * classes**2
    if isinstance(fit, GanSettings):
        ends = width + attributes + (fit.noise_size or attributes)
        hidden = fit.hidden_size + fit.critic_hidden_size
        # Weights, gradients, Adam's two moments, and the copies that are scored and saved.
        networks = f"networks of {ends:,} by {hidden:,} units"
        parts[networks] = 8 * FLOAT * ends * hidden
        step = f"--batch_size={fit.batch_size} with --critic_steps={fit.critic_steps}"
        parts[step] = 4 * FLOAT * fit.batch_size * (fit.critic_steps + 1) * (ends + hidden)
    require_memory(
        sum(parts.values()), f"this run, mostly for {max(parts, key=parts.__getitem__)},"
    )
