"""Learning from unlabelled rows: which to keep, how even they are, and what neighbours say."""

import numpy as np

from common.data.dataset import Examples
from common.data.rows import blocks
from common.errors import UserError, note
from common.features.steps import Affine, Chain, Exp, LogSoftmax, UnitLength, linear
from common.inference.likeness import log_likeness_to

# Rows this many times longer or shorter than the labelled ones are in other units.
OTHER_UNITS = 3
# A row is strange if it is less than this share as like a labelled row as two classes are alike.
STRANGE, WARNING_SHARE = 0.4, 0.25
# Of the unseen classes: their effective number as a share of them all, and their mean count as a
# share of every class's.
EVEN, PRESENT = 0.8, 0.85
NEIGHBOURS, SMOOTHING, SHARPNESS = 5, 0.6, 8.0
# A point votes this far, as a share of the distance to its neighbours. Any further, and a pile of
# one class would win over the classes around it.
REACH = 0.55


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


def is_even(totals: np.ndarray, unseen: np.ndarray) -> bool:
    """Whether a pile with these expected class counts seems to hold every unseen class.

    A class that is missing would take over part of another's rows, and then its place.
    """
    # Among seen rows alone, a few are still mistaken for each unseen class.
    if not unseen.any() or totals[unseen].mean() < PRESENT * totals.mean():
        return False
    shares = totals[unseen] / totals[unseen].sum() + 1e-30
    return bool(np.exp(-(shares * np.log(shares)).sum()) > EVEN * len(shares))


def neighbours_vote(points: np.ndarray, probabilities: np.ndarray) -> Chain:
    """From a point to the smoothed probabilities of the pile's points near it, if there are any."""
    from scipy.sparse import csr_array

    count, cosines = len(points), points @ points.T
    np.fill_diagonal(cosines, -1)
    nearest = np.argpartition(-cosines, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS]
    cosines = np.take_along_axis(cosines, nearest, axis=1)
    starts = np.arange(count + 1) * NEIGHBOURS
    links = csr_array((cosines.clip(1e-3).ravel() ** 3, nearest.ravel(), starts), (count, count))
    links = links + links.T
    links, smoothed = links / links.sum(axis=1)[:, None], probabilities
    for _ in range(10):
        smoothed = (1 - SMOOTHING) * probabilities + SMOOTHING * (links @ smoothed)

    # Beyond their reach, an extra column that votes for nothing outweighs all the points.
    distances = np.maximum(1 - cosines.mean(axis=1), 1e-3)
    near = log_likeness_to(points, SHARPNESS / distances)
    nobody = np.float32(-SHARPNESS * REACH)
    near = Affine(np.pad(near.weights, ((0, 0), (0, 1))), np.append(near.offset, nobody))
    return Chain(near, LogSoftmax(), Exp(), linear(np.pad(smoothed, ((0, 1), (0, 0)))))
