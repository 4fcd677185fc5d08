"""How many trials a search has, and how the values of each are chosen: by a sampler, in advance or from a grid."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from model.config import TrialConfig
from model.errors import InputError
from model.tasks.base import Task
from search.space.distributions import Choice
from search.space.file import Space
from search.space.picks import PORTFOLIO, Entry, WarmStart, at_defaults, following, like, pinned, random_pick
from search.space.sections import ABLATION_SAMPLERS
from search.space.trial_space import Dimension, Pick, TrialSpace

MAX_POINTS = 2_000
_SEEDS_PER_SEARCH = 100_000


@dataclass(frozen=True)
class Proposal:
    """The instructions for drawing one trial: the space, the seed, and who picks the values."""

    space: TrialSpace
    seed: int
    pick: Pick | None = field(default=None, compare=False)
    """Picks the trial's values. None leaves that to the sampler."""
    row: str | None = None
    """In an ablation, the name that the trials of one configuration share."""
    is_repeat: bool = False
    """Whether it takes the values that the sampler drew for the first trial of its `row`."""


class Plan:
    """The trials that a space asks for. Their number depends on no result, so a resumed search has the same plan.

    Attributes:
        trials: The number of trials to propose, without the finalists' reruns.
        finalist_trials: The number of those reruns.
        is_ablation: Whether the configurations are fixed in advance (rows, grid or random), and depend on no result.
        early_stopping: Whether a pruner may stop trials.
        screens_encoders: Whether the search starts with a trial of each encoder.
    """

    def __init__(
        self,
        space: Space,
        tasks: list[Task],
        portfolio: Sequence[Entry] = PORTFOLIO,
        warm_starts: Sequence[WarmStart] = (),
    ) -> None:
        """`warm_starts` come before all other trials."""
        self.space = space
        self._tasks = tasks
        self._portfolio = portfolio
        self.warm_starts = warm_starts
        for part in (space.trial, *space.first_trials, *space.rows.values()):
            part.check_task_names(tasks)
        search = space.search
        self._grid = grid_points(space.variants(), tasks) if space.sampler == "grid" else []
        self.trials = len(self._grid) * search.seeds or search.trials
        if "trials" in search.model_fields_set:
            self.trials = min(self.trials, search.trials)
        self.finalist_trials = min(search.finalists, self.trials) * search.finalist_seeds
        self.is_ablation = space.sampler in ABLATION_SAMPLERS
        if warm_starts and self.is_ablation:
            raise InputError("--warm-start: the trials of `rows`, a grid or a random search are fixed by the space.")
        self.early_stopping = space.pruner != "none"
        encoders = space.trial.shared.get("encoder")
        self._encoders = list(encoders.tier(rare=False).options) if isinstance(encoders, Choice) else []
        names_encoder = any("encoder" in first.shared for first in space.first_trials)
        self.screens_encoders = search.portfolio and len(self._encoders) > 1 and not names_encoder

    @property
    def total(self) -> int:
        """The number of trials of a new search, with its finalists' reruns."""
        return self.trials + self.finalist_trials

    def proposal(
        self,
        number: int,
        best_encoder: str | None = None,
        earlier: Sequence[str] | None = None,
        allowed: Collection[str] = (),
    ) -> Proposal:
        """How to draw the search's `number`th proposed trial, counting from 0 and leaving out finalists' reruns.

        `best_encoder` is that of the best trial so far, and `earlier` has those of the trials that were proposed. With
        `allowed`, no other encoder is drawn.
        """
        space = self.space
        first_seed = space.search.seed * _SEEDS_PER_SEARCH
        if self._grid:  # every point before any point's next seed, so that more seeds extend the search
            repeat, index = divmod(number, len(self._grid))
            point = self._grid[index]
            return Proposal(point.space, first_seed + repeat, point.pick, point.name)
        trial = _with_encoders(space.trial, allowed)
        seed = first_seed + number
        after_warm = number - len(self.warm_starts)
        if after_warm < 0:
            return Proposal(trial, seed, like(self.warm_starts[number], at_defaults(seed)))
        draw, repeat = divmod(after_warm, space.search.seeds)
        pick = None
        if space.search.portfolio:
            tried = self._encoders[:draw] if earlier is None else earlier[len(self.warm_starts) :]
            pick = self._opening(draw, seed, best_encoder, tried, allowed)
        elif draw < len(space.first_trials):
            pick = pinned(space.first_trials[draw], random_pick(first_seed + draw))
        return Proposal(trial, seed, pick, f"draw {draw}" if self.is_ablation else None, is_repeat=repeat > 0)

    def queued_seed(self, number: int) -> int:
        """The seed of a trial that the user queued, counted down from the end so that no proposed trial has it."""
        return (self.space.search.seed + 1) * _SEEDS_PER_SEARCH - 1 - number

    def _opening(
        self, number: int, seed: int, best_encoder: str | None, tried: Sequence[str], allowed: Collection[str]
    ) -> Pick | None:
        """The trials that `search.portfolio` puts before the sampler's. None after those.

        The first of `first_trials` runs with each encoder. The rest, and then the portfolio, run with the best.
        """
        first_trials = self.space.first_trials or [TrialSpace("")]
        index = number
        encoder = best_encoder
        untried = [name for name in self._encoders if name not in tried and name in (allowed or self._encoders)]
        if self.screens_encoders and untried:
            index = 0
            encoder = untried[0]
        elif self.screens_encoders:
            index = number - max(len(set(tried) & set(self._encoders)) - 1, 0)
        usual = following({"lr": 0.5, "encoder": encoder}, at_defaults(seed))
        if index < len(first_trials):
            return pinned(first_trials[index], usual, or_default=False)
        entries = self._portfolio[index - len(first_trials) :]
        return following(entries[0], usual) if entries else None

    def examples(self, count: int) -> list[TrialConfig]:
        """Sample configs for checks and cost estimates: `count` draws for each seed, or every point of a grid."""
        proposals = [self.proposal(number) for number in range(len(self._grid) or count * self.space.search.seeds)]
        return [
            proposal.space.draw(self._tasks, proposal.pick or random_pick(proposal.seed), proposal.seed)
            for proposal in proposals
        ]


def _with_encoders(space: TrialSpace, allowed: Collection[str]) -> TrialSpace:
    choice = space.shared.get("encoder")
    if not isinstance(choice, Choice) or not choice.options.keys() & set(allowed):
        return space
    options = {name: own for name, own in choice.options.items() if name in allowed}
    return replace(space, shared=space.shared | {"encoder": replace(choice, options=options)})


@dataclass(frozen=True)
class GridPoint:
    """One configuration of a grid: its display name, the space that it belongs to, and its values."""

    name: str
    space: TrialSpace
    values: dict[str, Any]
    """The value picked for each dimension, by its name."""

    def pick(self, dimension: Dimension) -> Any:
        return self.values[dimension.name]


def grid_points(spaces: dict[str, TrialSpace], tasks: list[Task]) -> list[GridPoint]:
    """Every valid configuration of each of `spaces`, which are keyed by row name.

    Raises `InputError` if a space has a range, or if there are more than `MAX_POINTS` configurations.
    """
    points: list[GridPoint] = []
    for row, space in spaces.items():
        for picks in _combinations(space, tasks, MAX_POINTS - len(points)):
            parts = [row, *(f"{dimension.name}={value}" for dimension, value in picks)]
            name = ", ".join(filter(None, parts)) or "trial"
            points.append(GridPoint(name, space, {dimension.name: value for dimension, value in picks}))
    return points


def _combinations(space: TrialSpace, tasks: list[Task], room: int) -> Iterator[list[tuple[Dimension, Any]]]:
    """Yield the picks of each configuration of `space`, of which there may be at most `room`.

    Later keys depend on earlier picks, so this is a depth-first search. Each draw replays a prefix of picks, takes the
    first option from there on, and stacks the other options as new prefixes.
    """
    branches: list[list[Any]] = [[]]
    picks: list[tuple[Dimension, Any]] = []

    def pick(dimension: Dimension) -> Any:
        if not isinstance(dimension.distribution, Choice):
            raise InputError(
                f"{space.place}: {dimension.name} is a range. In a grid or a row, give a value or a choice."
            )
        first, *others = dimension.distribution.options
        if len(picks) == len(branch):
            branches.extend([*branch, other] for other in reversed(others))
            branch.append(first)
        picks.append((dimension, branch[len(picks)]))
        return picks[-1][1]

    while branches:
        if len(branches) > room:
            raise InputError(f"{space.place}: the grid has over {MAX_POINTS:,} points. Use `sampler: random`.")
        room -= 1
        branch = branches.pop()
        picks = []
        space.draw(tasks, pick, seed=0)
        yield picks
