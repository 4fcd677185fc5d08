"""Loads a checkpoint's tokenizer."""

import json
from pathlib import Path

from tokenizers import BertWordPieceTokenizer, Tokenizer

from model.data.tokens import Vocabulary
from model.errors import InputError


def load_vocabulary(folder: Path, embeddings: int) -> Vocabulary:
    if not any(
        (folder / name).is_file()
        for name in (
            "tokenizer.json",
            "vocab.txt",
            "vocab.json",
            "spiece.model",
            "sentencepiece.bpe.model",
            "spm.model",
        )
    ):
        raise InputError(f"{folder} has no tokenizer. Add its tokenizer.json or vocab.txt.")
    try:
        tokenizer = _load(folder)
    except Exception as error:  # the tokenizers library raises a bare Exception
        raise InputError(f"{folder}: its tokenizer can't be loaded as a fast tokenizer: {error}") from error
    if tokenizer.get_vocab_size() > embeddings:
        raise InputError(f"{folder}: the tokenizer has more tokens than the encoder's {embeddings:,} embeddings.")
    vocabulary = Vocabulary(tokenizer.to_str())
    if len(vocabulary.template.pair) != 3 or not vocabulary.template.single[0]:
        raise InputError(f"{folder}: its tokenizer puts no special token, such as [CLS], before a text.")
    return vocabulary


def _load(folder: Path) -> Tokenizer | BertWordPieceTokenizer:
    """The usual cases do without transformers, which takes seconds to import."""
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    is_plain = config.get("tokenizer_class", "BertTokenizer").removesuffix("Fast").endswith("BertTokenizer")
    if is_plain and (folder / "vocab.txt").is_file() and not (folder / "added_tokens.json").exists():
        return BertWordPieceTokenizer(
            str(folder / "vocab.txt"),
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        )
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
