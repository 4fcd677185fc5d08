"""A toy encoder and small inputs, so that no test needs the network."""

import json
import re
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from model.batching.tokens import Template, TokenTable
from model.config import TaskConfig, TrialConfig
from model.tasks_file.loading import load_tasks
from model.tasks_file.overlap import HeldOut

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


def write_toy_family(folder, family):
    """A masked-language checkpoint of another architecture, with that family's kind of special tokens."""
    import transformers
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    words = ["<s>", "<pad>", "</s>", "<unk>", *sample_words()]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    segments = family in ("Electra", "Albert")
    like_roberta = "Roberta" in family or family == "MPNet"
    tokenizer.post_processor = (processors.RobertaProcessing if like_roberta else processors.BertProcessing)(
        ("</s>", 2), ("<s>", 0)
    )
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if segments else [])]
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_input_names=names
    ).save_pretrained(folder)
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32} if family == "DistilBert" else TOY_SIZES
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(words), max_position_embeddings=66, pad_token_id=1, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return folder


def toy_config(each_task=None, task=None, **changes):
    per_task = {name: TaskConfig(**(each_task or {}) | (task or {}).get(name, {})) for name in TASK_NAMES}
    settings = {"steps": 6, "batch_size": 8, "lr": 3e-3, "evaluations": 1, "precision": "fp32", "adapter_size": 8}
    return TrialConfig(**settings | {"sampling": "round_robin"} | changes, task=per_task)


def token_table(*examples):
    """Each example is a list of one or two lists of ids. [CLS] is 2 and [SEP] is 3."""
    lengths = np.array([[len(text) for text in example] for example in examples])
    ids = [token for example in examples for text in example for token in text]
    starts = (lengths.cumsum() - lengths.ravel()).reshape(lengths.shape)
    return TokenTable(np.array(ids), starts, lengths, Template(((2,), (3,)), ((2,), (3,), (3,)), 1))


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, default=str))
    return path


def load_overlapping(path, **options):
    """For tests of reading, in which one small file is both train and dev."""
    with mock.patch.object(HeldOut, "without", lambda self, examples, overlap="row": (examples, Counter())):
        return load_tasks(path, **options)


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def few_shot_tasks(folder, **changes):
    """A tasks file with one few-shot task. Its extra source and its test file have other columns and classes."""
    task = {"type": "classification", "text": "text", "label": "label"}
    task |= {split: SAMPLE / f"sentiment-{split}.csv" for split in ("train", "dev")}
    task |= {"test": SAMPLE / "paraphrase-dev.csv"}
    task |= {"extra": {"pairs": {"train": SAMPLE / "paraphrase-train.csv", "text": "question1", "label": "duplicate"}}}
    episodes = {"ways": 2, "shots": 3, "queries": 2, "test_text": "question1", "test_label": "duplicate"}
    task |= {"episodes": episodes | changes.pop("episodes", {})}
    return write_yaml(folder / "few.yaml", {"mood": task | changes})


def blocks(page, language):
    """The code blocks of a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
