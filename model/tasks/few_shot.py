"""Few-shot classification with prototypical networks (Snell et al., 2017)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from model.data.episodes import EpisodeShape, fixed_episodes
from model.tasks.classification import Classification

if TYPE_CHECKING:
    from torch import Tensor


class FewShot(Classification):
    """A task whose network outputs a vector per text. It is scored on the queries of fixed episodes."""

    episodes: EpisodeShape = EpisodeShape()

    needs_support = dev_may_add_classes = True

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"type": "few_shot", "ordered": False}

    def scored_rows(self, labels: np.ndarray) -> np.ndarray:
        return fixed_episodes(labels, self.episodes).queries.ravel()

    def resampling_units(self, predictions: int) -> np.ndarray:
        """Group predictions by episode, since an episode's queries share their support."""
        return np.arange(self.episodes.count).repeat(predictions // self.episodes.count)

    def output_size(self, settings: Mapping[str, Any]) -> int:
        return int(settings["projection_size"])

    def outputs(self, scores: "Tensor") -> "Tensor":
        """Return the vectors unchanged. Turning them into probabilities needs support examples."""
        return scores

    def chance_score(self) -> float:
        return 1 / self.episodes.ways

    def describe_labels(self, most_names: int = 0) -> str:
        return "the classes of your examples" if most_names else super().describe_labels()

    @property
    def is_lopsided(self) -> bool:
        return False  # an episode takes the same number of rows from each class
