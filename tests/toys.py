"""A toy encoder and small inputs, so that no test needs the network."""

import json
import re
from pathlib import Path

import numpy as np
import torch

from model.config import TaskConfig, TrialConfig
from model.data.tokens import TokenTable

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "spaces" / "sample"
SAMPLE_TASKS = ROOT / "spaces" / "tasks" / "sample.yaml"
TASK_NAMES = ("sentiment", "paraphrase", "similarity")
TOY_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def sample_words():
    text = " ".join(path.read_text() for path in sorted(SAMPLE.glob("*-train.csv")))
    return sorted(set(re.findall(r"[a-z]+|[.,?]", text.lower())))


def write_toy_encoder(folder, architecture="BertModel", seed=0, **changes):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sample_words()]
    settings = {"vocab_size": len(words), "max_position_embeddings": 64, "initializer_range": 0.2, **TOY_SIZES}
    torch.manual_seed(seed)
    getattr(transformers, architecture)(transformers.BertConfig(**settings | changes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
    return folder


def toy_config(each_task=None, task=None, **changes):
    per_task = {name: TaskConfig(**(each_task or {}) | (task or {}).get(name, {})) for name in TASK_NAMES}
    settings = {"steps": 6, "batch_size": 8, "lr": 3e-3, "evaluations": 1, "precision": "fp32", "adapter_size": 8}
    return TrialConfig(**settings | {"sampling": "round_robin"} | changes, task=per_task)


def token_table(*examples):
    """Each example is a list of one or two lists of ids. [CLS] is 2 and [SEP] is 3."""
    lengths = np.array([[len(text) for text in example] for example in examples])
    ids = [token for example in examples for text in example for token in text]
    return TokenTable(np.array([*ids, 2, 3]), (lengths.cumsum() - lengths.ravel()).reshape(lengths.shape), lengths)


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, default=str))
    return path


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
