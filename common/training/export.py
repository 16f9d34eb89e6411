"""The saved models of a run, and what is needed to extend them to new classes."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from common.data.class_names import normalise
from common.data.user_files import Attributes
from common.errors import UserError
from common.evaluation.predictor import build_predictor, class_names_of, score_blocks
from common.evaluation.synthesis import stand_ins
from common.files import write_json
from common.settings import ScoringSettings
from common.training.randomness import Seed
from common.training.run_folder import FORMAT_VERSION, read_versioned
from common.training.saved_models import load_model, save_model


@dataclass(frozen=True)
class Export:
    """A trained model. `semantics` has a row for each class of the output `all`."""

    predictor: keras.Model
    generator: keras.Model
    semantics: np.ndarray
    attribute_names: tuple[str, ...]
    scoring: ScoringSettings
    seed: int

    def save(self, folder: Path) -> None:
        save_model(self.predictor, folder / "model.keras")
        save_model(self.generator, folder / "generator.keras")
        described = {
            "format_version": FORMAT_VERSION,
            "seed": self.seed,
            "scoring": vars(self.scoring),
            "attribute_names": self.attribute_names,
            "semantics": dict(zip(self.classes("all"), self.semantics.tolist(), strict=True)),
        }
        write_json(folder / "classes.json", described)

    @classmethod
    def load(cls, folder: Path) -> "Export":
        if not (folder / "classes.json").exists():
            raise UserError(f"{folder} holds no saved model; a sweep saves them only with --export")
        described = read_versioned(folder / "classes.json")
        predictor = load_model(folder / "model.keras")
        semantics = [described["semantics"][name] for name in class_names_of(predictor, "all")]
        return cls(
            predictor,
            load_model(folder / "generator.keras"),
            np.array(semantics, np.float32),
            tuple(described["attribute_names"]),
            ScoringSettings(**described["scoring"]),
            described["seed"],
        )

    def classes(self, among: str) -> list[str]:
        return class_names_of(self.predictor, among)

    def top_classes(
        self, features: np.ndarray, among: str, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The columns of each row's `count` best classes, and their scores."""
        columns, scores = [], []
        for block in score_blocks(self.predictor, features, among):
            columns.append(np.argsort(-block, axis=1, kind="stable")[:, :count].copy())
            scores.append(np.take_along_axis(block, columns[-1], axis=1))
        return np.concatenate(columns), np.concatenate(scores)

    def require_width(self, features: np.ndarray, source: str) -> None:
        if features.shape[1] != (width := self.predictor.input_shape[1]):
            raise UserError(
                f"{source} has {features.shape[1]} features in a row, but the model takes {width}"
            )

    def with_classes(self, added: Attributes, source: str) -> "Export":
        """Add unseen classes. The classifiers are refitted on synthesized rows alone."""
        names, semantics = added.class_names, self._in_trained_order(added, source)
        old, new = self.classes("all"), []
        known = dict(zip(map(normalise, old), self.semantics, strict=True))
        for row in sorted(range(len(names)), key=lambda row: normalise(names[row])):
            if normalise(names[row]) not in known:
                new.append(row)
            elif not np.allclose(known[normalise(names[row])], semantics[row]):
                raise UserError(
                    f"{source}: the model has class {names[row]!r} with other attributes"
                )
        if not new:
            return self

        everything = np.concatenate([self.semantics, semantics[new]])
        seen = np.flatnonzero(~np.isin(old, self.classes("unseen")))
        unseen = np.setdiff1d(np.arange(len(everything)), seen)
        most = max(self.scoring.max_synthesized_rows // len(everything), 1)
        count = min(self.scoring.samples_per_class or 1, most)
        # An offset that was chosen against real seen rows does not fit synthesized ones.
        offset = self.scoring.seen_offset if self.scoring.seen_features == "synthesized" else None
        scoring = dataclasses.replace(
            self.scoring, seen_features="synthesized", samples_per_class=count, seen_offset=offset
        )
        seed = Seed(self.seed)
        predictor = build_predictor(
            self.predictor.get_layer("transform"),
            stand_ins(self.generator, everything, seen, unseen, count, seed.child("synthesis")),
            unseen,
            [*old, *(names[row] for row in new)],
            scoring,
            seed.child("classifier"),
        )
        return dataclasses.replace(self, predictor=predictor, semantics=everything, scoring=scoring)

    def _in_trained_order(self, added: Attributes, source: str) -> np.ndarray:
        """Columns are matched by their headings, where both tables have them."""
        if (width := added.values.shape[1]) != self.semantics.shape[1]:
            raise UserError(
                f"{source} has {width} attributes, but the model takes {self.semantics.shape[1]}"
            )
        given, trained = (
            [*map(normalise, n)] for n in (added.attribute_names, self.attribute_names)
        )
        if not given or not trained or given == trained:
            return added.values
        if missing := [name for name in trained if given.count(name) != 1]:
            raise UserError(f"{source} needs one column headed {missing[0]!r}, as in training")
        return added.values[:, [given.index(name) for name in trained]]
