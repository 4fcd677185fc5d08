"""The driver's way to reach running workers, since Tune only carries their results back."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Orders:
    pause: bool = False
    score_to_keep: float = -math.inf


class Mailbox:
    """A Ray actor on the driver's node."""

    def __init__(self) -> None:
        self._orders = Orders()
        self._checkpoints: dict[int, list[Any]] = {}

    def post_orders(self, orders: Orders) -> None:
        self._orders = orders

    def orders(self) -> Orders:
        return self._orders

    def post_checkpoint(self, number: int, reference: list[Any]) -> None:
        """The reference is in a list so that Ray passes it on without fetching it."""
        self._checkpoints[number] = reference

    def take_checkpoint(self, number: int) -> list[Any]:
        return self._checkpoints.pop(number)
