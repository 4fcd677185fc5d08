"""A shared encoder with a head per task."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from model.batching.packing import Layout, Packed, pack
from model.batching.tokens import TokenTable
from model.batching.windows import MOST_WINDOWS, text_windows, word_windows
from model.config import TaskConfig, TrialConfig, trial_facts
from model.data.ragged import flat
from model.encoder.attention import Pal, without_cudnn_attention
from model.encoder.frozen_states import FrozenStates
from model.encoder.interface import BertShape, Encoder
from model.encoder.replay import ReplayedEncoder, Route
from model.encoder.wrapped import out_of_reach
from model.errors import InputError
from model.hardware.devices import autocast, choose_precision, in_parts, to_device
from model.heads.layers import HEADS
from model.heads.output import Output, TaskHead
from model.heads.pooling import POOLINGS, Pooling, every_token, first_token, token_mean
from model.tasks.base import Task
from model.tasks.capabilities import WordLevel

# A CPU is fastest when a batch's states fit its cache; a GPU wants far more.
_PREDICTION_TOKENS = {"cpu": 2048, "cuda": 32768}
_WINDOWS_AT_ONCE = 256


def unsupported(key: str, value: object, shape: BertShape) -> str | None:
    """Why an encoder of this shape can't take the setting, if it can't."""
    if shape.transformers_config and out_of_reach(key, value, shape):
        return "runs through transformers, so its layers are out of reach"
    if key == "pooling" and POOLINGS[str(value)].through_pooler and not shape.has_pooler:
        return "has no pooler that can be used"
    if key in ("freeze_layers", "top_layers") and int(str(value)) > shape.num_hidden_layers:
        return f"has {shape.num_hidden_layers} layers"
    return None


class Network(nn.Module):
    """A multi-task model: a shared encoder, each task's head, and any PALs and per-task copies of top layers."""

    def __init__(self, encoder: Encoder, tasks: list[Task], config: TrialConfig) -> None:
        super().__init__()
        self.config = config
        self.tasks = tasks
        self.encoder = encoder
        self.frozen_states: FrozenStates | None = None
        """Set by a trainer while it runs."""
        self.replayed: ReplayedEncoder | None = None
        """Set by a trainer on the fast path while it computes a loss."""
        shape = encoder.shape
        self.max_length = min(config.max_length, shape.max_tokens)
        shared = config.in_effect(trial_facts(tasks))
        self.settings = {task.name: config.of(task).in_effect(shared | task.facts()) for task in tasks}
        self._check_settings(shared)
        # Lists in the tasks' order, since a ModuleDict refuses task names such as "type".
        self.heads = nn.ModuleList(TaskHead(task, self.settings[task.name], shape, config.dropout) for task in tasks)
        layers = encoder.stages()[1:]
        self.top_layers = nn.ModuleList(
            nn.ModuleList(deepcopy(layers[: own.max_layers][-own.top_layers :]) if own.top_layers else [])
            for own in map(config.of, tasks)
        )
        new_pal = partial(Pal, shape.hidden_size, config.adapter_size, dropout=config.dropout)
        self.shared_pal = new_pal(layers=1) if config.adapter == "pal" else None
        self.task_pals = nn.ModuleList(
            new_pal(layers=shape.num_hidden_layers) for _ in tasks if config.adapter == "task_pal"
        )
        learns_weights = shared.get("loss_weighting") == "uncertainty"
        self.log_variances = nn.ParameterList(torch.zeros(1) for _ in tasks if learns_weights)
        for module in self._frozen_modules():
            module.requires_grad_(False).eval()

    def _check_settings(self, shared: dict[str, Any]) -> None:
        for name, settings in self.settings.items():
            if conflict := TaskConfig.conflict(settings):
                raise InputError(f"Task {name}: {conflict}.")
            for key, value in (shared | settings).items():
                if reason := unsupported(key, value, self.encoder.shape):
                    raise InputError(f"`{key}: {value}` can't be used: the encoder {reason}.")
        for task in self.tasks:
            if isinstance(task, WordLevel) and not HEADS[self.config.of(task).head].can_tag:
                raise InputError(
                    f"Task {task.name}: a head of your own gives one vector a text, so it can't tag words."
                )

    def _frozen_modules(self) -> list[nn.Module]:
        if self.config.frozen:
            return list(self.encoder.children())
        count = self.config.freeze_layers
        return self.encoder.stages()[: count + 1] if count else []

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep frozen layers in evaluation mode so that they have no dropout."""
        super().train(mode)
        for module in self._frozen_modules():
            module.eval()
        return self

    @property
    def depth(self) -> int:
        """How many of the encoder's layers the deepest trained task runs."""
        trained = [task for task in self.tasks if self.config.of(task).weight]
        return max(map(self._depth_of, trained or self.tasks))

    def _depth_of(self, task: Task) -> int:
        layers = self.encoder.shape.num_hidden_layers
        return min(self.config.of(task).max_layers or layers, layers)

    def pretrained_modules(self) -> Iterator[tuple[int, nn.Module]]:
        """Yield (layers in use above it, module) for each pretrained module, for layer-wise learning-rate decay.

        A later entry overrides an earlier one that contains it.
        """
        yield from ((0, module) for module in self.encoder.children())
        yield from enumerate(reversed(self.encoder.stages()[: self.depth + 1]))
        for task, copies in zip(self.tasks, self.top_layers, strict=True):
            yield from enumerate(reversed(list(copies.children())), max(self.depth - self._depth_of(task), 0))

    def index(self, task: str) -> int:
        """The task's position in `tasks`, and so in `heads` and the other per-task lists."""
        return list(self.settings).index(task)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def head(self, task: str) -> TaskHead:
        return cast(TaskHead, self.heads[self.index(task)])

    def forward(self, task: str, examples: TokenTable) -> Output:
        if examples.offsets is not None:
            output = self(task, replace(examples, offsets=None))
            return Output(output.scores + to_device(examples.offsets, self.device), output.vectors)
        if examples.words is not None:
            windows, places = word_windows(examples, self.max_length)
            firsts = to_device(places, self.device)
            return self._read_windows(task, windows.table).map(lambda tokens: tokens.index_select(0, firsts))
        if self.config.long_text != "windows":
            return self._read_sequences(task, examples)
        windows = text_windows(examples, self.max_length)
        layout = Layout(windows.counts, self.device)
        return self._read_windows(task, windows.table).map(partial(token_mean, layout=layout))

    def _read_windows(self, task: str, windows: TokenTable) -> Output:
        """In parts, since one text may have thousands."""
        parts = (slice(start, start + _WINDOWS_AT_ONCE) for start in range(0, len(windows), _WINDOWS_AT_ONCE))
        return Output.joined([self._read_sequences(task, windows.take(part)) for part in parts])

    def _read_sequences(self, task: str, examples: TokenTable) -> Output:
        sequences = examples.apart() if self.head(task).pair.apart else examples
        tokens = pack(sequences, self.max_length, self.device, self.config.long_text == "ends")
        if not self.training and self.fixed_layers(task):  # the same answers with `frozen_states` or without
            tokens = replace(tokens, layout=Layout(tokens.layout.lengths, self.device, may_pad=False))
        with without_cudnn_attention():
            return self.read(task, tokens)

    def read(self, task: str, tokens: Packed, shortcut: bool = True) -> Output:
        """Run the encoder and the task's head on packed tokens.

        With `shortcut`, the last layer is computed only at each first token if the head reads no other.
        """
        head = self.head(task)
        pooling = self._pooling(task)
        reads_tokens = HEADS[self.settings[task]["head"]].reads_sequence or self.shared_pal or pooling.all_layers
        first_only = shortcut and pooling.reduce is first_token and not reads_tokens
        if self.replayed and self.replayed.is_free:
            states = self.replayed.encode(task, tokens)
            layout = tokens.layout
        else:
            layers = self._encode(task, tokens, first_only)
            layout = Layout(np.ones_like(tokens.layout.lengths), self.device) if first_only else tokens.layout
            states = torch.stack(layers).mean(dim=0) if pooling.all_layers else layers[-1]  # (tokens, width)
        if self.shared_pal is not None:
            states = states + self.shared_pal(states, layout)

        def pool(states: Tensor, layout: Layout) -> Tensor:
            vectors = pooling.reduce(states.float(), layout)
            return self.encoder.pool(vectors) if pooling.through_pooler else vectors

        return head(states, layout, every_token if isinstance(head.task, WordLevel) else pool)

    def _pooling(self, task: str) -> Pooling:
        return POOLINGS[self.settings[task].get("pooling", "mean")]

    def route(self, task: str) -> Route:
        """The encoder's modules that the task runs, with its own copies of any. The encoder must be minBERT."""
        index = self.index(task)
        embeddings, *layers = self.encoder.stages()
        own = list(self.top_layers[index].children())
        shared = layers[: self._depth_of(self.tasks[index]) - len(own)]
        pal = cast(Pal, self.task_pals[index]) if self.task_pals else None
        return Route(embeddings, [*shared, *own], pal, self._pooling(task).all_layers)

    def _encode(self, task: str, tokens: Packed, first_only: bool) -> list[Tensor]:
        """The outputs of the task's layers, less those of any that `frozen_states` spares it."""
        index = self.index(task)
        own_depth = self._depth_of(self.tasks[index])
        # With `first_only`, the last layer runs on first tokens alone, so its states are never stored.
        storable = own_depth - 1 if first_only else own_depth
        above = None
        if self.frozen_states and (frozen := min(self.fixed_layers(task), storable)):
            states = self.frozen_states.of(tokens, frozen, lambda new: self.encoder(new, depth=frozen)[-1])
            if frozen == own_depth:
                return [states]
            above = frozen, states
        pal = cast(Pal, self.task_pals[index]) if self.task_pals else None
        own_layers = list(self.top_layers[index].children())
        return self.encoder(tokens, own_layers, pal, first_only, self.settings[task]["max_layers"], above)

    def fixed_layers(self, task: str) -> int:
        """How many of the task's lowest layers can be skipped for a known text, as training never changes them."""
        # An encoder that runs through transformers can't start from a middle layer.
        if self.task_pals or self._pooling(task).all_layers or self.encoder.shape.transformers_config:
            return 0
        depth = self._depth_of(self.tasks[self.index(task)])
        frozen = depth if self.config.frozen else self.config.freeze_layers
        shared = max(depth - self.settings[task]["top_layers"], 0)
        return min(frozen, shared)

    def predict(self, task: str, examples: TokenTable, precision: str | None = None) -> np.ndarray:
        """The task's outputs, with an entry per example."""
        head = self.head(task)
        if (constant := head.constant_scores) is not None:
            count = len(examples if examples.words is None else flat(examples.words))
            return examples.by_example(head.task.outputs(constant.cpu().repeat(count, 1)).numpy())
        orders = [examples, examples.swapped()] if self.reads_both_orders(task) else [examples]
        scores = (self._in_batches(order, lambda batch: self(task, batch).scores, precision) for order in orders)
        return examples.by_example(torch.stack(list(map(head.task.outputs, scores))).mean(dim=0).numpy())

    def reads_both_orders(self, task: str) -> bool:
        """Whether `predict` averages over the two orders of each pair."""
        return self.settings[task].get("pair_order") == "both"

    def head_vectors(self, task: str, texts: TokenTable) -> np.ndarray:
        """What the task's output layer reads, shaped (examples or words, width). A pair must be read jointly."""
        return self._in_batches(texts, lambda batch: self(task, batch).vectors[0]).numpy()

    def embed(self, texts: TokenTable) -> np.ndarray:
        """The mean of each text's token states in the highest trained layer, shaped (texts, width)."""
        depth = self.depth if self.depth < self.encoder.shape.num_hidden_layers else None

        def mean_states(batch: TokenTable) -> Tensor:
            tokens = pack(batch, self.max_length, self.device)
            with without_cudnn_attention():
                return token_mean(self.encoder(tokens, depth=depth)[-1].float(), tokens.layout)

        return self._in_batches(texts, mean_states).numpy()

    @torch.no_grad()  # under inference_mode, autocast would cast every weight again for each batch
    def _in_batches(
        self, examples: TokenTable, compute: Callable[[TokenTable], Tensor], precision: str | None = None
    ) -> Tensor:
        """Run `compute` on length-sorted batches that fit in memory. Results are on the CPU, in the input order."""
        self.eval()
        most = self.max_length * MOST_WINDOWS if self.config.long_text == "windows" else self.max_length
        lengths = np.minimum(examples.sequence_lengths, most) if examples.words is None else examples.sequence_lengths
        order = np.argsort(-lengths, kind="stable")  # rows of like length need no padding
        budget = _PREDICTION_TOKENS.get(self.device.type, _PREDICTION_TOKENS["cuda"])
        precision = precision or choose_precision("fp32" if self.config.precision == "fp32" else "auto", self.device)

        def compute_part(rows: slice) -> Tensor:
            return compute(examples.take(order[rows]))

        with autocast(precision, self.device):
            parts = list(in_parts(compute_part, len(order), budget, cost=lambda start: lengths[order[start]]))
        # Joined on the host, so that no step from here on needs the device's memory.
        results = torch.cat([part.cpu() for part in parts])
        # An example has one row of `results`, or one for each of its words.
        rows_by_sorted_example = examples.take(order).by_example(np.arange(len(results)))  # (examples,)
        rows_by_example = rows_by_sorted_example[np.argsort(order)]  # (examples,)
        return results[flat(rows_by_example)]
