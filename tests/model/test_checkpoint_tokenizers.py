"""A checkpoint's tokens are those that `AutoTokenizer` gives, and long or broken text changes nothing of that."""

import json
import shutil
from random import Random
from types import SimpleNamespace

import huggingface_hub
import pytest
import transformers
from huggingface_hub.utils import filter_repo_objects
from tokenizers import BertWordPieceTokenizer, Tokenizer

from model.batching.tokens import MAX_TOKENS, Vocabulary
from model.data.reading import FIRST_READING
from model.encoder.pretrained import load_pretrained
from model.errors import InputError
from tests.toys import TOY_SIZES, sample_words, write_toy_encoder, write_toy_family

MARKED = "The [E1] film [/E1] was good."


def ids(vocabulary, text):
    return vocabulary.encode([(text,)]).ids.tolist()


def auto_ids(folder, text):
    return transformers.AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=False)["input_ids"]


@pytest.fixture
def folder(encoder, tmp_path):
    return shutil.copytree(encoder, tmp_path / "encoder")


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = write_toy_encoder(tmp_path_factory.mktemp("marked"), vocab_size=len(sample_words()) + 7)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["[E1]", "[/E1]"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return folder


def test_added_special_tokens_are_read_and_a_typed_separator_stays_text(marked):
    vocabulary = load_pretrained(marked).vocabulary
    assert ids(vocabulary, MARKED) == auto_ids(marked, MARKED)
    assert vocabulary.tokenizer.token_to_id("[/E1]") in ids(vocabulary, MARKED)
    assert not {0, 2, 3, 4} & set(ids(vocabulary, "[PAD] [CLS] a [SEP] film [MASK]"))


def test_the_first_reading_keeps_its_tokens(marked, encoder):
    first = load_pretrained(marked, FIRST_READING).vocabulary
    assert first.json == Tokenizer.from_file(str(marked / "tokenizer.json")).to_str()
    assert first.tokenizer.token_to_id("[E1]") not in ids(first, MARKED)
    plain = BertWordPieceTokenizer(str(encoder / "vocab.txt")).to_str()
    assert load_pretrained(encoder, FIRST_READING).vocabulary.json == plain


def test_a_bare_vocabulary_is_read_as_transformers_reads_it(folder):
    for path in folder.glob("*token*.json"):
        path.unlink()
    for text in (MARKED, "Caf\u00e9 FILM\u200b's \u4e2d\u6587\tstory\x00 " + "a" * 101):
        assert ids(load_pretrained(folder).vocabulary, text) == auto_ids(folder, text)


def test_the_config_overrules_a_stale_tokenizer_file(folder):
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert ids(load_pretrained(folder).vocabulary, "The film") == auto_ids(folder, "The film")
    assert auto_ids(folder, "The film") != auto_ids(folder, "the film")


def test_a_config_with_no_model_type_means_bert(folder, pretrained):
    config = json.loads((folder / "config.json").read_text())
    del config["model_type"]
    (folder / "config.json").write_text(json.dumps(config))
    assert ids(load_pretrained(folder).vocabulary, "The film") == ids(pretrained.vocabulary, "The film")


@pytest.mark.parametrize("config", [None, "{}"])
def test_a_cased_vocabulary_keeps_its_case_unless_its_config_or_a_stored_search_lowers_it(folder, config):
    words = (folder / "vocab.txt").read_text().split()
    capitalised = words[-1].title()
    (folder / "vocab.txt").write_text("\n".join(words[:-40] + [word.title() for word in words[-40:]]))
    if config:
        (folder / "tokenizer_config.json").write_text(config)
    assert ids(load_pretrained(folder).vocabulary, capitalised) == [len(words) - 1]
    lowered = auto_ids(folder, capitalised.lower())
    for reading in (1, 2, 3):
        assert ids(load_pretrained(folder, reading).vocabulary, capitalised) == lowered
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert ids(load_pretrained(folder).vocabulary, capitalised) == lowered


def test_a_checkpoint_with_no_tokenizer_or_too_large_a_one_is_refused(folder):
    with (folder / "vocab.txt").open("a") as file:
        file.write("\nsurplus")
    with pytest.raises(InputError, match="more tokens than"):
        load_pretrained(folder)
    (folder / "vocab.txt").unlink()
    with pytest.raises(InputError, match="has no tokenizer"):
        load_pretrained(folder)


def test_a_checkpoint_with_only_a_sentencepiece_file_loads(tmp_path):
    import sentencepiece

    pieces = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    with (tmp_path / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*sample_words(), "[ S E P ]"]),
            model_writer=file,
            **{"vocab_size": 80, "pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "minloglevel": 2} | pieces,
        )
    transformers.DebertaV2Model(transformers.DebertaV2Config(vocab_size=90, **TOY_SIZES)).save_pretrained(tmp_path)
    vocabulary = load_pretrained(tmp_path).vocabulary
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model"))
    assert ids(vocabulary, "the film was good") == own.encode("the film was good")
    assert vocabulary.template.single == ((1,), (2,))
    assert 2 not in ids(vocabulary, "the [SEP] film")


def test_a_sharded_checkpoint_comes_whole_from_the_hub(tmp_path, monkeypatch):
    remote = write_toy_family(tmp_path / "remote", "Electra")
    cache = tmp_path / "cache"
    whole = load_pretrained(remote)
    transformers.AutoModel.from_pretrained(remote).save_pretrained(tmp_path / "shards", max_shard_size="10KB")
    (remote / "model.safetensors").unlink()
    shutil.copytree(tmp_path / "shards", remote, dirs_exist_ok=True)
    cache.mkdir()

    def download(name, allow_patterns):
        for file in filter_repo_objects([path.name for path in remote.iterdir()], allow_patterns=allow_patterns):
            shutil.copy(remote / file, cache)
        return cache

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    sharded = load_pretrained("someone/sharded")
    assert len(list(cache.glob("*.safetensors"))) > 1
    assert all((sharded.weights[name] == weight).all() for name, weight in whole.weights.items())


def test_text_far_past_the_limit_is_not_tokenised(pretrained):
    vocabulary = Vocabulary(pretrained.vocabulary.json)
    seen = []
    real = vocabulary.tokenizer
    _ = vocabulary.template

    def counted(texts, **options):
        seen.extend(map(len, texts))
        return real.encode_batch(texts, **options)

    vocabulary.__dict__["tokenizer"] = SimpleNamespace(encode_batch=counted, encode_batch_fast=counted)
    assert len(ids(vocabulary, "the film " * 100_000)) == MAX_TOKENS
    assert sum(seen) < 10_000


def test_a_long_text_has_the_tokens_of_the_whole(marked):
    vocabulary = load_pretrained(marked).vocabulary
    words = sample_words()
    texts = [" ".join(Random(seed).choices(words, k=3_000)) for seed in range(3)]
    texts += [" " * 30_000 + "film", "x" * 30_000 + " film", "a film"]
    # The last token that is kept lies across the first cut.
    texts += ["a " * 511 + " " * gap + last + " a" * 900 for gap in range(3972, 3979) for last in ("[/E1]", "film")]
    table = vocabulary.encode([(text,) for text in texts])
    whole = [vocabulary.tokenizer.encode(text, add_special_tokens=False).ids[:MAX_TOKENS] for text in texts]
    assert table.lengths.ravel().tolist() == list(map(len, whole))
    assert table.ids.tolist() == [token for row in whole for token in row]
