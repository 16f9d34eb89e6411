"""The page of a model that has no run: what it was taught, and what that did."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np

from common.inference.classifier import Classifier
from common.reporting.checked import CONFUSIONS, LeftOut, accuracy_text, guesses_of, of_examples
from common.reporting.text import html_table, page, tag


def _on_examples(model: Classifier) -> Iterator[str]:
    examples, truth, after, _ = found = LeftOut.of(model)
    before = guesses_of(dataclasses.replace(model, taught={}), examples.features)
    yield tag("h2", "Accuracy on the examples")
    yield from (tag("p", line) for line in (() if model.has_method else of_examples(model, found)))
    yield html_table(
        ["", "accuracy (95% interval)"],
        [
            ["before teaching", accuracy_text(before == truth)],
            ["taught the other examples", accuracy_text(after == truth)],
        ],
    )
    yield tag(
        "p",
        "No example is scored by a model that was taught it, or a near-copy. If the examples were "
        "picked because they were wrong, both figures are too low: check others with zsl evaluate.",
    )
    if wrong := Counter(zip(truth[after != truth], after[after != truth], strict=True)):
        yield tag("h2", "Most confused")
        rows = [[*pair, times] for pair, times in wrong.most_common(CONFUSIONS)]
        yield html_table(["class", "taken for", "times"], rows)


def model_page(model: Classifier) -> str:
    model, lessons = dataclasses.replace(model, only=()), model.lessons
    counts = np.bincount(lessons.examples.labels, minlength=len(model.names))
    taught = f"It keeps {counts.sum():,} examples and {sum(map(len, lessons.piles.values())):,}"
    parts: list[str] = [tag("p", f"{taught} unlabelled rows.")]
    if model.has_method and not len(lessons.digests):
        parts = [tag("p", "It was saved in an earlier format, without the rows that it learned.")]
    if counts.any():
        parts += _on_examples(model)
    sources = np.where(model.unseen, "its description", "training rows")
    sources = np.where(model.is_described & model.semantics.any(), sources, "examples alone")
    rows = [*zip(model.names, sources.tolist(), counts.tolist(), strict=True)]
    parts += [tag("h2", "Classes"), html_table(["class", "known from", "examples"], rows)]
    return page(f"A model of {len(model.names):,} classes", *parts)
