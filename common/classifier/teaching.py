"""Teaching a model: examples and unlabelled rows join its support set, and its heads follow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from common import device
from common.classifier.taught_heads import taught_heads
from common.data.class_names import (
    ClassIndex,
    name_of,
    normalise,
    positions,
    require_one_class_each,
)
from common.data.dataset import Examples, TrainingSet
from common.data.rows import blocks
from common.data.splits import sampled, sampled_tests, validation_fold, with_tests
from common.errors import UserError, note
from common.features.semantics import fit_kernel_ridge, fit_semantic_transform
from common.features.steps import Chain, UnitLength
from common.inputs.arrays import as_labels
from common.inputs.photographs import (
    ROUNDING,
    Sketches,
    are_copies,
    directions,
    nearest_distances,
    reach_of,
)
from common.methods.search import with_ridge_defaults
from common.model.posterior import Trial, choose_adaptation, fit_posterior, has_posterior
from common.model.record import PILE_ROWS, Model, SupportSet, at_most, digests_of
from common.randomness import Seed
from common.settings import FitSettings, ProtocolSettings

_WITHOUT_NAMES = WeakKeyDictionary[Model, Model]()
# Rows this many times longer or shorter than the labelled ones are in other units.
OTHER_UNITS = 3
# A row is strange if it is less than this share as like a labelled row as two classes are alike.
STRANGE, WARNING_SHARE = 0.4, 0.25


def taught(model: Model, support: SupportSet) -> Model:
    """With this support set, and the heads that follow from it."""
    model = replace(model, support=support)
    return replace(model, taught=taught_heads(model))


def taking(model: Model, width: int) -> Model:
    """The model for rows of this width: itself, or its method without the names."""
    if width == model.width:
        return model
    if model not in _WITHOUT_NAMES:
        # The first step picks the method's columns.
        alone = replace(model, width=width, transform=Chain(*model.transform.steps[1:]), named=None)
        alone = replace(alone, provenance=replace(model.provenance, names_encoder=None))
        _WITHOUT_NAMES[model] = taught(alone, model.support.narrowed(width))
    return _WITHOUT_NAMES[model]


def extended(
    model: Model,
    names: Sequence[str],
    semantics: np.ndarray | None = None,
    synthesized_means: np.ndarray | None = None,
) -> Model:
    """With more unseen classes, which the heads do not score yet."""
    if semantics is None:
        semantics = np.full((len(names), model.semantics.shape[1]), np.nan, np.float32)
    posterior = model.support.posterior
    posterior = posterior and posterior.with_classes(synthesized_means, len(names))
    return replace(
        model,
        names=(*model.names, *names),
        unseen=np.append(model.unseen, np.ones(len(names), bool)),
        semantics=np.concatenate([model.semantics, semantics]),
        support=replace(model.support, posterior=posterior),
        only=model.only and (*model.only, *names),
    )


def with_examples(model: Model, features: np.ndarray, y: ArrayLike) -> Model:
    if not len(features):
        return model
    model, (distinct, inverse) = taking(model, features.shape[1]), as_labels(y, len(features))
    index, labels = ClassIndex(model.names, "the model"), {name_of(each): each for each in distinct}
    new = {normalise(name): name for name in reversed(labels) if index.find(name) is None}
    require_one_class_each(new.values(), [*model.names, *labels])
    names = [new[key] for key in sorted(new)]
    model = replace(extended(model, names), labels=model.labels | {n: labels[n] for n in names})
    examples = Examples(features, positions(distinct, model.names, "y")[inverse])
    support = model.support
    if model.provenance.image_encoders:
        # A picture that was embedded again may differ in its last digits.
        earlier, given = (
            directions(e.features, model.names_width) for e in (support.examples, examples)
        )
        is_replaced = nearest_distances(earlier, given) < ROUNDING
        support = replace(support, examples=support.examples.take(~is_replaced))
    return taught(model, support.with_examples(examples))


def familiar(pile: np.ndarray, labelled: Examples) -> np.ndarray:
    """The rows that are like something labelled. Those in other units are refused."""
    if not len(labelled.labels):
        return pile
    theirs, ours = (np.median(np.linalg.norm(x, axis=1)) for x in (pile, labelled.features))
    if ours and not 1 / OTHER_UNITS < theirs / ours < OTHER_UNITS:
        raise UserError(
            f"the unlabelled rows are {theirs / ours:.2g} times as long as the model's own: "
            "give features in the units of training"
        )
    unit = UnitLength(root=False)
    known = unit(np.asarray(labelled.features))
    other_class = labelled.labels[:, None] != labelled.labels
    usual = np.median(np.where(other_class, known @ known.T, 0).max(axis=1))
    # Where the classes have nothing in common, neither need a new one.
    if usual < 0.1:
        return pile
    nearest = np.concatenate([(unit(pile[b]) @ known.T).max(axis=1) for b in blocks(len(pile))])
    strange = nearest < STRANGE * usual
    if strange.mean() > WARNING_SHARE:
        note(
            f"warning: {strange.sum():,} of {len(pile):,} unlabelled rows are unlike anything "
            "that the model knows, and are left out"
        )
    return pile[~strange]


def with_unlabelled(model: Model, features: np.ndarray, among: str = "all") -> Model:
    if model.head(among) is model.heads.get("unseen"):
        among = "unseen" if model.has_method else "all"
    model, rows = taking(model, features.shape[1]), at_most(features, PILE_ROWS)
    if len(rows):
        rows = familiar(rows, model.support.labelled)
    return taught(model, model.support.with_pile(rows, among)) if len(rows) else model


def has_learned(model: Model, features: np.ndarray, truth: Sequence[str] = ()) -> np.ndarray:
    """Which rows it was trained on or taught. With their classes, near-copies count too."""
    support = (model := taking(model, features.shape[1])).support
    found = np.isin(digests_of(features), support.digests)
    if not model.provenance.image_encoders:
        return found
    places = {name: position for position, name in enumerate(model.names)}
    rows = Examples(
        features, np.array([places.get(name, -1) for name in truth] or [-1] * len(found))
    )
    as_points = partial(directions, last_columns=model.names_width)
    known = support.examples.through(as_points)
    found |= are_copies(rows.through(as_points), known, reach_of(known.features, known.labels))
    return found | support.sketches.include(rows) if support.sketches else found


def with_training(model: Model, train: Examples, settings: FitSettings) -> Model:
    """A model of format 1 or 2, with what it did not keep of its training rows.

    The generators of its validation are gone, so kernel ridge stands in for them.
    """
    if len(model.support.training.labels):
        return model
    if not np.array_equal(np.unique(train.labels), np.flatnonzero(~model.unseen)):
        raise UserError("the training data's classes are not this model's seen classes")
    sketches = Sketches.of(train) if model.provenance.image_encoders else None
    support = replace(model.support.with_training(train), sketches=sketches)
    can_have_one = model.generator and model.is_described.all()
    if support.posterior or not (can_have_one and has_posterior(train, model.transform)):
        return taught(model, support)

    settings, train = with_ridge_defaults(settings), sampled(train, 100_000, Seed(0))
    whole = TrainingSet(model.transform.view(train.features), train.labels, model.semantics)
    raw, origin = model.semantics, model.provenance
    prepared = fit_semantic_transform(raw, settings)(raw)
    with device.working_on():
        from common.evaluation.synthesis import prototypes_of

        generator = model.require_generator("adapting").model()
        means = prototypes_of(generator, raw, Seed(origin.seed).child("prototypes"))
    posterior = fit_posterior(whole, prepared, means, settings, origin.scoring.means_are_features)
    fold = sampled_tests(validation_fold(whole, ProtocolSettings(), 0))
    prepared = prepared[whole.seen]
    regression = fit_kernel_ridge(prepared[fold.train.seen], fold.train.class_means(), settings)
    stand_in = fit_posterior(fold.train, prepared, regression.predict(prepared), settings)
    chosen = choose_adaptation([Trial(stand_in, with_tests(fold, stand_in.project))])
    return taught(model, support.with_posterior(posterior, chosen))
