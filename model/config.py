"""Every setting of one training run. Keys are drawn in this order, so a key's condition reads only those above it."""

import math
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from model.batching.sampling import SAMPLINGS
from model.batching.tokens import MAX_TOKENS
from model.batching.windows import LONG_TEXTS
from model.encoder.attention import ADAPTERS
from model.hardware.devices import PRECISIONS
from model.heads import pairs
from model.heads.layers import HEADS
from model.heads.pooling import POOLINGS
from model.objectives import losses
from model.objectives.prototypes import DISTANCES
from model.objectives.schedules import SCHEDULES
from model.tasks.base import Task
from model.utils.settings import Applies, OneOf, Settings, Values
from model.utils.user_code import REGISTERED

Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


def _has_features(values: Values) -> bool:
    return values.get("pair") in pairs.TWO_VECTORS and values.get("regression_loss") != "cosine_embedding"


def _has_choice_of_loss(values: Values) -> bool:
    is_graded = values["ordered"] and values["class_count"] > 2
    has_users_loss = any(key == "class_loss" for key, _ in REGISTERED)
    return "class_loss" in values["config_keys"] and (is_graded or has_users_loss)


PAIRS = Applies("the task has two texts", lambda v: v["paired"])
SYMMETRIC = Applies("the tasks file calls the task `symmetric`", lambda v: v["symmetric"])
REGRESSION = Applies("the task is a regression", lambda v: "regression_loss" in v["config_keys"])
NAMED_LABELS = Applies(
    "the task is neither a regression nor has `episodes`", lambda v: "class_balance" in v["config_keys"]
)
BUILT_IN_CLASS_LOSS = Applies(
    "the task is a classification without `episodes`, and `class_loss` is not one of your own",
    lambda v: "label_smoothing" in v["config_keys"] and ("class_loss", v.get("class_loss")) not in REGISTERED,
)
ONE_VECTOR_CLASSES = Applies(
    "the task is a classification without `episodes`, of single texts or `joint` pairs",
    lambda v: "contrastive" in v["config_keys"] and v.get("pair", "joint") == "joint",
)
FEW_SHOT = Applies("the task has `episodes`", lambda v: v["has_episodes"])
CHOICE_OF_LOSS = Applies(
    "the task has three or more classes that are numbers or listed in `classes`, or you have registered a class loss",
    _has_choice_of_loss,
)
RANKABLE = Applies(
    "`pair` gives a vector per text, and the labels are numbers or listed in `classes`",
    lambda v: v.get("pair") in pairs.TWO_VECTORS and "ranking_weight" in v["config_keys"] and v["ordered"],
)
SIMILAR_PAIRS = Applies(
    "`regression_loss` is `cosine_embedding`, or `ranking_weight` is above 0",
    lambda v: v.get("regression_loss") == "cosine_embedding" or v.get("ranking_weight"),
)
POOLS = Applies(
    "the task is not for tagging, and `head` neither ends in a CNN nor is one of your own",
    lambda v: "pooling" in v["config_keys"] and HEADS[v["head"]].uses_pooling,
)
HAS_EXTRA = Applies("the tasks file gives the task `extra` sources", lambda v: v["has_extra"])
USES_EXTRA = Applies(
    "`extra_data` is on, and the task has no `episodes`", lambda v: v.get("extra_data") and not v["has_episodes"]
)
TUNED = Applies("the encoder is not `frozen`", lambda v: not v["frozen"])
DROPOUT = Applies("`dropout` is above 0", lambda v: v["dropout"])
TWO_VECTORS = Applies("`pair` gives a vector per text and the loss is not `cosine_embedding`", _has_features)
SEVERAL_TASKS = Applies("there are several tasks", lambda v: v["task_count"] > 1)
ADAPTER = Applies("`adapter` is not `none`", lambda v: v["adapter"] != "none")
NO_STEPS = Applies("`steps` is not given", lambda v: v["steps"] is None)


class TaskConfig(Settings):
    """One task's settings in a training run: its head, pooling and loss."""

    pair: Annotated[str, OneOf(pairs.PAIR_MODES, pairs.NEEDS), PAIRS] = "joint"
    """How two texts are read."""
    pair_order: Annotated[str, OneOf(pairs.PAIR_ORDERS), SYMMETRIC] = "given"
    """Which text of a pair comes first."""
    head: Annotated[str, OneOf(HEADS, extensible=True)] = "dense"
    """The task's own layers above the encoder."""
    regression_loss: Annotated[str, OneOf(losses.REGRESSION_LOSSES, losses.NEEDS, extensible=True), REGRESSION] = "mse"
    """The loss, on labels scaled to mean 0 and deviation 1."""
    class_loss: Annotated[str, OneOf(losses.CLASS_LOSSES, extensible=True), CHOICE_OF_LOSS] = "cross_entropy"
    """The loss for classes. Where they have no order, `ordinal` is cross-entropy."""
    features: Annotated[str, OneOf(pairs.FEATURES), TWO_VECTORS] = "uv_diff"
    """How the two texts' vectors u and v are combined."""
    pooling: Annotated[str, OneOf(POOLINGS, extensible=True), POOLS] = "mean"
    """How token states become one vector."""
    label_smoothing: Annotated[Fraction, BUILT_IN_CLASS_LOSS] = 0.0
    """The share of the target that is spread over all classes."""
    class_balance: Annotated[float, Field(ge=0, le=1), NAMED_LABELS] = 0.0
    """Class weights: a loss is divided by the count of its class, label or tag to this power. At 1, all count alike."""
    contrastive: Annotated[bool, ONE_VECTOR_CLASSES] = False
    """For few rows: draws a class's rows and its name together, and then fits the output layer, as SetFit does."""
    ranking_weight: Annotated[float, Field(ge=0), RANKABLE] = 0.0
    """Adds the multiple-negatives ranking loss, times this. Negatives come from the rest of the batch."""
    threshold: Annotated[float, Field(gt=0, lt=1), SIMILAR_PAIRS] = 0.5
    """Pairs at or above this share of the label range count as similar."""
    projection_size: Annotated[int, Field(ge=0, le=4096), FEW_SHOT] = 64
    """A last linear layer maps the head's vector to this width, where distances are taken. 0 leaves it out."""
    distance: Annotated[str, OneOf(DISTANCES), FEW_SHOT] = "squared_euclidean"
    """How far a query is from a prototype."""
    temperature: Annotated[Positive, FEW_SHOT] = 1.0
    """Divides the distances before the softmax."""
    shots: Annotated[int, Field(ge=1, le=100), FEW_SHOT] = 5
    """The support rows of each class in a training episode. `batch_size` is the number of its queries."""
    max_layers: Count | None = None
    """The task runs at most this many of the encoder's lowest layers, and so runs faster. Left out, it runs all."""
    top_layers: Annotated[int, Field(ge=0)] = 0
    """The task trains its own copy of this many of the highest layers that it runs, even if the encoder is frozen."""
    extra_data: Annotated[bool, HAS_EXTRA] = False
    """Adds the task's extra sources to its training rows."""
    extra_until: Annotated[float, Field(gt=0, le=1), USES_EXTRA] = 1.0
    """After this share of the steps, the task trains on its own rows alone."""
    weight: Annotated[float, Field(ge=0)] = 1.0
    """Multiplies the task's loss. At 0 the task is not trained, and a search runs it only for a cosine or episodes."""


class TrialConfig(Settings):
    """The settings of a training run that all tasks share, with each task's own under `task`."""

    encoder: Annotated[str, Field(min_length=1)] = "google-bert/bert-base-uncased"
    """A pretrained encoder: a Hub name or a folder. In a space, `auto` chooses by language, hardware and time."""
    frozen: bool = False
    """Leaves the encoder as it was pretrained, with no dropout, and trains only what is added to it."""
    adapter: Annotated[str, OneOf(ADAPTERS)] = "none"
    """Projected attention layers (PALs) added to the encoder."""
    sampling: Annotated[str, OneOf(SAMPLINGS), SEVERAL_TASKS] = "annealed"
    """Which tasks each step trains on."""
    loss_weighting: Annotated[str, OneOf(losses.LOSS_WEIGHTINGS), SEVERAL_TASKS] = "fixed"
    """How the tasks' losses are balanced."""
    scheduler: Annotated[str, OneOf(SCHEDULES)] = "linear"
    """How the learning rate decays after warm-up."""
    precision: Annotated[str, OneOf(PRECISIONS)] = "auto"
    """`auto` is bf16 if the hardware has it, else fp16 on CUDA or fp32. Prediction is in `fp32` or `auto`."""
    adapter_size: Annotated[Count, ADAPTER] = 204
    """The width that a PAL projects down to."""
    steps: Count | None = None
    """The number of optimiser steps."""
    epochs: Annotated[Positive, NO_STEPS] = 3.0
    """The length as passes over all training rows."""
    batch_size: Count = 32
    """Examples per task in one optimiser step."""
    accumulation: Count = 1
    """Splits each batch into this many parts to save memory. The batch size stays the same."""
    lr: Positive = 3e-5
    """AdamW's peak learning rate. In a space, `auto` is a range that suits each encoder."""
    head_lr_factor: Positive = 1.0
    """Multiplies the learning rate of layers that were not pretrained."""
    layer_decay: Annotated[float, Field(gt=0, le=1), TUNED] = 1.0
    """Each encoder layer's learning rate is this times that of the layer above. The embeddings come lowest."""
    freeze_layers: Annotated[int, Field(ge=0), TUNED] = 0
    """Freezes this many of the lowest layers, and the embeddings with them."""
    warmup: Fraction = 0.1
    """The share of the steps, from 0 to below 1, over which the learning rate rises."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's decay. Biases and norms have none."""
    momentum: Fraction = 0.9
    """AdamW's β1. A run of a few hundred steps learns faster with less, such as 0.7."""
    dropout: Fraction = 0.1
    """The dropout rate of the encoder and the heads."""
    rdrop: Annotated[float, Field(ge=0), DROPOUT] = 0.0
    """R-Drop: each batch but an episode runs twice, and the outputs' disagreement, times this, joins the loss."""
    averaging: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Above 0, a running average of the weights is scored and kept. It looks back this share of the steps."""
    clip: Annotated[float, Field(ge=0)] = 1.0
    """The largest gradient norm, before the task's weight. 0 turns clipping off."""
    max_length: Annotated[int, Field(ge=5)] = 128
    """Longer inputs are cut to this many tokens, or to the encoder's limit if that is lower."""
    long_text: Annotated[str, OneOf(LONG_TEXTS)] = "start"
    """What is read of a longer input. A tagging task always reads all of it."""
    evaluations: Count = 4
    """How many times dev is scored, evenly spaced. The last is at the last step."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds new weights, data order and dropout. In a search it defaults to a different one per trial."""
    task: dict[str, TaskConfig] = Field(default_factory=dict)
    """Settings per task name."""

    @property
    def tokens_read(self) -> int | None:
        """How many tokens of each text must be kept for this config. None for all."""
        return max(self.max_length, MAX_TOKENS) if self.long_text == "start" else None

    def of(self, task: Task) -> TaskConfig:
        """The task's settings, or the defaults if it has none."""
        return self.task.get(task.name, TaskConfig())


def tokens_read(configs: Iterable[TrialConfig]) -> int | None:
    """The largest `tokens_read` of these configs."""
    counts = [config.tokens_read for config in configs]
    return None if None in counts else max(filter(None, counts))


def trial_facts(tasks: list[Task]) -> dict[str, Any]:
    """The values, other than its own keys, that the `Applies` conditions of `TrialConfig` may read."""
    return {"task_count": len(tasks)}


def values_in_effect(config: TrialConfig, tasks: list[Task]) -> dict[str, Any]:
    """The settings that affect this run, in a flat dict with keys such as `lr` and `<task>.pooling`."""
    shared = config.in_effect(trial_facts(tasks))
    values = {key: value for key, value in shared.items() if key != "task"}
    for task in tasks:
        own = config.of(task).in_effect(shared | task.facts())
        values |= {f"{task.name}.{key}": value for key, value in own.items()}
    return {key: value for key, value in values.items() if value is not None}


def comparable(values: dict[str, Any], tasks: Iterable[str]) -> dict[str, Any]:
    """`values` with each unset `max_layers` as infinity, so that "all layers" compares above every number."""
    return values | {key: math.inf for task in tasks if (key := f"{task}.max_layers") not in values}
