"""A folder's tokenizer against its embedding. The library that loads a tokenizer says how far its ids reach."""

import json

import pytest
import transformers as hf
from servers import files_in
from support import lens
from tokenizers import Tokenizer, models

ROWS = 64
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_model(folder, rows=ROWS, **settings):
    hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=rows, **SIZES, **settings)).save_pretrained(folder)
    return folder


def words(count):
    return ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "<|endoftext|>", *(f"t{i}" for i in range(6, count))]


def ids(count):
    return {word: i for i, word in enumerate(words(count))}


def write_json(path, content):
    path.write_text(json.dumps(content))


def whole(folder, model, added=()):
    tokenizer = Tokenizer(model)
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    return hf.PreTrainedTokenizerFast


def lines(folder, count):
    (folder / "vocab.txt").write_text("\n".join(words(count)) + "\n")
    return hf.BertTokenizer


def pairs(folder, count):
    write_json(folder / "vocab.json", ids(count))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return hf.GPT2Tokenizer


def with_added_tokens(folder, count):
    write_json(folder / "added_tokens.json", {"<new>": count - 1})
    return pairs(folder, count - 1)


def with_settings(folder, count):
    write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": {count - 1: {"content": "<new>"}}})
    write_json(folder / "added_tokens.json", {"<stale>": 900})
    return lines(folder, count - 1)


def beside_a_stale_vocabulary(folder, count):
    lines(folder, 900)
    return whole(folder, models.WordPiece(ids(count)))


TOKENIZERS = {
    "bpe": lambda folder, count: whole(folder, models.BPE(ids(count), [])),
    "unigram": lambda folder, count: whole(folder, models.Unigram([(word, -1.0) for word in words(count)], 0)),
    "added": lambda folder, count: whole(folder, models.WordLevel(ids(count - 1), "[UNK]"), ["<new>"]),
    "vocab.txt": lines,
    "vocab.json": pairs,
    "added_tokens.json": with_added_tokens,
    "tokenizer_config.json": with_settings,
    "stale": beside_a_stale_vocabulary,
}


def check(folder, *flags):
    run = lens("analyze", folder, "--headers-only", *flags)
    assert run.code == 0 and run.alarms == run.findings("tokenizer-mismatch"), run.alarms
    return run.alarms


@pytest.mark.parametrize("count", [ROWS - 8, ROWS, ROWS + 1])
@pytest.mark.parametrize("kind", TOKENIZERS)
def test_ids_reach_as_far_as_the_library_says(tmp_path, kind, count):
    vocabulary = TOKENIZERS[kind](tmp_path, count).from_pretrained(tmp_path).get_vocab()
    last = max(vocabulary, key=vocabulary.get)
    assert vocabulary[last] == count - 1
    found = check(save_model(tmp_path))
    assert len(found) == (count > ROWS)
    for finding in found:
        assert all(word in finding["message"] for word in (str(count), str(ROWS), last))
        assert finding["tensors"] == ["model.embed_tokens.weight"]
        with open(finding["file"]) as file:
            assert last in file.read()


def sentencepiece(path, count):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    path.write_bytes(b"".join(field(1, field(1, word.encode())) for word in words(count)) + field(2, b"\x18\x01"))


def test_a_sentencepiece_model_counts_unless_there_is_a_rival(tmp_path):
    sentencepiece(save_model(tmp_path) / "tokenizer.model", ROWS)
    assert not check(tmp_path)
    sentencepiece(tmp_path / "tokenizer.model", ROWS + 1)
    assert f"t{ROWS}" in check(tmp_path)[0]["message"]
    sentencepiece(tmp_path / "target.spm", ROWS)
    assert not check(tmp_path)


@pytest.mark.parametrize(("added", "is_fine"), [(["<image>"], True), (["<new>", "<image>"], False)])
@pytest.mark.parametrize("named_by", ["config", "tokenizer"])
def test_a_placeholder_needs_no_row(tmp_path, named_by, added, is_fine):
    whole(tmp_path, models.WordLevel(ids(ROWS), "[UNK]"), added)
    if named_by == "config":
        save_model(tmp_path, image_token_index=ROWS + len(added) - 1)
    else:
        write_json(save_model(tmp_path) / "tokenizer_config.json", {"extra_special_tokens": {"image_token": "<image>"}})
    assert bool(check(tmp_path)) != is_fine


def test_the_larger_of_two_embeddings_counts(tmp_path):
    encoder, decoder = hf.BertConfig(vocab_size=ROWS, **SIZES), hf.BertConfig(vocab_size=32, **SIZES)
    config = hf.EncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    hf.EncoderDecoderModel(config).save_pretrained(tmp_path)
    lines(tmp_path, ROWS)
    assert not check(tmp_path)
    lines(tmp_path, ROWS + 1)
    assert check(tmp_path)


def test_a_speech_model_never_sees_its_added_tokens(tmp_path):
    with_added_tokens(save_model(tmp_path, sampling_rate=16000), ROWS + 1)
    assert not check(tmp_path)


def test_a_wrong_vocab_size_is_the_only_finding(tmp_path):
    lines(save_model(tmp_path), ROWS + 1)
    write_json(tmp_path / "config.json", json.loads((tmp_path / "config.json").read_text()) | {"vocab_size": ROWS + 1})
    assert [f["rule"] for f in lens("analyze", tmp_path, "--headers-only").alarms] == ["config-mismatch"]


def test_an_excluded_embedding_is_not_judged(tmp_path):
    lines(save_model(tmp_path), ROWS + 1)
    assert not check(tmp_path, "--exclude", "**.embed_tokens.*")


def test_each_tokenizer_of_a_pipeline_feeds_its_encoder(tmp_path, box):
    folder, index = tmp_path / "pipeline", {}
    for suffix, rows in (("", 2 * ROWS), ("_2", ROWS)):
        config = hf.CLIPTextConfig(vocab_size=rows, **SIZES)
        hf.CLIPTextModel(config).save_pretrained(folder / f"text_encoder{suffix}")
        (folder / f"tokenizer{suffix}").mkdir()
        whole(folder / f"tokenizer{suffix}", models.BPE(ids(ROWS + 1), []))
        index[f"text_encoder{suffix}"] = ["transformers", "CLIPTextModel"]
        index[f"tokenizer{suffix}"] = ["transformers", "CLIPTokenizer"]
    write_json(folder / "model_index.json", index)
    remote = box.analyze(f"{box.serve(files_in(tmp_path)).url}/pipeline/", "--headers-only")
    for (finding,) in (check(folder), remote.alarms):
        assert finding["tensors"][0].startswith("text_encoder_2.") and "tokenizer_2" in finding["file"]


@pytest.mark.parametrize(
    "content",
    [
        {"model": {"vocab": {"a": -1, "b": 2**64 - 1, "c": "900", "d": [[900]]}}, "added_tokens": [900, {"id": "900"}]},
        {"model": {"vocab": 900}, "added_tokens": {"id": 900}},
        {"model": [], "post_processor": {"vocab": {"a": 900}}},
    ],
)
def test_odd_values_are_no_ids(tmp_path, content):
    write_json(save_model(tmp_path) / "tokenizer.json", content)
    assert not check(tmp_path)
