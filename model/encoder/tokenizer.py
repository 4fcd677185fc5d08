"""Loads a checkpoint's tokenizer, as transformers' `AutoTokenizer` builds it."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import BertWordPieceTokenizer, Tokenizer

from model.batching.tokens import Vocabulary
from model.data.reading import FIRST_READING, KEEPS_CASE, LATEST_READING
from model.errors import InputError

_ROLES = "cls", "sep", "pad", "mask", "unk", "bos", "eos"
_USUAL_ROLE_TOKEN = re.compile(r"\[(CLS|SEP|PAD|MASK|UNK)]|<(/?s|pad|mask|unk)>")
_BERT_ROLE_TOKENS = {"[CLS]", "[SEP]", "[PAD]", "[MASK]", "[UNK]"}
_CASED_SHARE = 0.02  # of bert-base-cased's words 37% have a capital, and of bert-base-uncased's none


def load_vocabulary(folder: Path, embeddings: int, reading: int = LATEST_READING) -> Vocabulary:
    """Load a checkpoint's tokenizer, and check that its ids fit a table of `embeddings` rows."""
    try:
        vocabulary = Vocabulary(_first_reading(folder) if reading == FIRST_READING else _latest_reading(folder))
        if reading >= KEEPS_CASE and _loses_case(folder, vocabulary.tokenizer):
            vocabulary = Vocabulary(_latest_reading(folder, do_lower_case=False))
        tokenizer = vocabulary.tokenizer
    except Exception as error:  # the tokenizers library raises a bare Exception
        raise InputError(
            f"{folder}: its tokenizer can't be loaded as a fast tokenizer: {' '.join(str(error).split())[:300]} "
            "Add its tokenizer.json or vocab.txt, or download them again."
        ) from error
    special = {index for index, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    ordinary = set(tokenizer.get_vocab().values()) - special
    if not ordinary:  # given no files, transformers builds one of special tokens alone
        raise InputError(f"{folder} has no tokenizer. Add its tokenizer.json or vocab.txt.")
    if len(vocabulary.template.pair) != 3 or not vocabulary.template.single[0]:
        raise InputError(f"{folder}: its tokenizer puts no special token, such as [CLS], before a text.")
    if max(ordinary.union(*vocabulary.template.pair, vocabulary.unknown_ids)) >= embeddings:
        raise InputError(
            f"{folder}: the tokenizer has more tokens than the encoder's {embeddings:,} embeddings. "
            "If you added tokens, call `resize_token_embeddings` before you save the model."
        )
    return vocabulary


def _loses_case(folder: Path, tokenizer: Tokenizer) -> bool:
    """Whether text is lower-cased, as BERT's is by default, though the vocabulary is cased and no setting asks."""
    lowers = tokenizer.normalizer is not None and "a" in tokenizer.normalizer.normalize_str("A")
    if not lowers or "do_lower_case" in _settings(folder / "tokenizer_config.json"):
        return False
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    words = [token for token in tokenizer.get_vocab() if token.isalpha() and token not in added]
    return sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)


def _latest_reading(folder: Path, **settings: bool) -> str:
    """The tokenizer's JSON under the current rules, where only tokens with a role such as `[CLS]` are special.

    `settings` are as in `tokenizer_config.json`.
    """
    if _is_bare_bert(folder):  # importing transformers takes a second
        return BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=settings.get("do_lower_case", True)).to_str()
    loaded = _auto_tokenizer(folder, **settings)
    roles = {getattr(loaded, f"{role}_token") for role in _ROLES}
    content = json.loads(loaded.backend_tokenizer.to_str())
    # A special token that a user types stays text. Markers such as [E1] are there to be typed, so they are not special.
    for token in content["added_tokens"]:
        token["special"] = token["content"] in roles or bool(_USUAL_ROLE_TOKEN.fullmatch(token["content"]))
    if content["model"]["type"] == "Unigram":
        _split_special_tokens(content)
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def _is_bare_bert(folder: Path) -> bool:
    """Whether the tokenizer is a `vocab.txt` with no settings, as in Google's own checkpoints."""
    config = _settings(folder / "config.json")
    vocab = folder / "vocab.txt"
    if config.get("model_type", "bert") != "bert" or "tokenizer_class" in config or any(folder.glob("*token*.json")):
        return False
    return vocab.is_file() and set(vocab.read_text(encoding="utf-8").split("\n")) >= _BERT_ROLE_TOKENS


def _split_special_tokens(content: dict[str, Any]) -> None:
    """Split any special token that a user types, since a SentencePiece vocabulary would match it as a piece."""
    special = [token["content"] for token in content["added_tokens"] if token["special"]]
    if pattern := "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special):
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "MergedWithPrevious", "invert": False}
        steps = [step for step in (content["pre_tokenizer"], split) if step]
        content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}


def _auto_tokenizer(folder: Path, **settings: bool) -> Any:
    import transformers  # here, so that loading a model folder doesn't wait for it

    transformers.logging.set_verbosity_error()
    # The first BERT checkpoints name no model type.
    config = None if "model_type" in _settings(folder / "config.json") else transformers.BertConfig()
    loaded = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False, **settings)
    if not hasattr(loaded, "backend_tokenizer"):
        raise ValueError(f"{type(loaded).__name__} runs in Python only.")
    return loaded


def _first_reading(folder: Path) -> str:
    """The tokenizer's JSON under `FIRST_READING`. It must not change, or old and new trials won't be comparable."""
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json")).to_str()
    config = _settings(folder / "tokenizer_config.json")
    is_plain = config.get("tokenizer_class", "BertTokenizer").removesuffix("Fast").endswith("BertTokenizer")
    if is_plain and (folder / "vocab.txt").is_file() and not (folder / "added_tokens.json").exists():
        return BertWordPieceTokenizer(
            str(folder / "vocab.txt"),
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        ).to_str()
    return _auto_tokenizer(folder).backend_tokenizer.to_str()


def _settings(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
