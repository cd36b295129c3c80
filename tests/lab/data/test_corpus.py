import random
import string
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizers

from lab.data import store, tokenizer
from lab.data.tokenizer import SentencePiece
from lab.errors import InputError
from tests.support import corpus_of, documents, prose, write_records


def test_no_validation_text_is_trained_on_when_the_corpus_repeats_itself(tmp_path):
    bodies = [prose(5000, seed) for seed in range(60)]
    texts = [f"{title}\n{body}" for title in ("A", "The same again, " * 9) for body in bodies]
    corpus = corpus_of(write_records(tmp_path / "twice.jsonl", texts))
    train = corpus.tokenizer.decode(corpus.train[0].tokens)
    runs = {train[n : n + 80] for n in range(len(train))}
    held = documents(corpus, corpus.validation)
    assert sum(map(len, held)) > 20_000
    assert len(train) > 400_000
    assert not any(text[n : n + 80] in runs for text in held for n in range(len(text) - 80))


def test_every_short_record_is_on_one_side_alone(tmp_path):
    texts = [f"record {n} of many" for n in range(50_000)]
    corpus = corpus_of(write_records(tmp_path / "lines.jsonl", texts))
    train, held = documents(corpus, corpus.train), documents(corpus, corpus.validation)
    assert sorted(train + held) == sorted(texts)
    assert len(held) == pytest.approx(2500, rel=0.02)


def test_given_validation_text_is_kept_whole_and_taken_out_of_training(tmp_path):
    texts = [prose(3000, seed) for seed in range(10)]
    source = write_records(tmp_path / "train.jsonl", texts)
    corpus = corpus_of(source, validation=write_records(tmp_path / "dev.jsonl", [texts[3], "é"]))
    assert documents(corpus, corpus.validation) == [texts[3], "é"]
    assert documents(corpus, corpus.train) == texts[:3] + texts[4:]
    assert (corpus.validation[0].chars, corpus.validation[0].bytes) == (3001, 3002)


def test_token_ids_past_16_bits_survive_storage(tmp_path):
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(45_000)]
    (source := tmp_path / "words.txt").write_text(" ".join(words))
    (given := tmp_path / "dev.txt").write_text("other words")
    corpus = corpus_of(source, 70_000, given)
    assert corpus.tokenizer.vocab_size == 70_000
    assert corpus.train[0].tokens.max() > 65_535
    assert documents(corpus, corpus.train) == [source.read_text()]


def test_the_digest_follows_the_text_and_not_its_file(tmp_path, text_file, corpus):
    text = text_file.read_text()
    assert corpus_of(write_records(tmp_path / "same.jsonl", [text])).digest == corpus.digest
    assert corpus_of(write_records(tmp_path / "same.jsonl", [text + "!"])).digest != corpus.digest


def test_the_cache_is_used_until_it_is_damaged(tmp_path):
    (source := tmp_path / "text.txt").write_text(prose(50_000, 7))
    first = corpus_of(source)
    tokens, store = np.array(first.train[0].tokens), Path(first.train[0].tokens.filename)
    built = store.stat().st_mtime_ns
    corpus_of(source)
    assert store.stat().st_mtime_ns == built
    store.write_bytes(bytes(store.stat().st_size))
    assert np.array_equal(corpus_of(source).train[0].tokens, tokens)


def test_skipped_files_are_named_on_every_run(tmp_path, caplog):
    (tmp_path / "a.txt").write_text(prose(20_000))
    (tmp_path / ".env").write_text("KEY=1")
    (tmp_path / "b.pyc").write_bytes(b"\0\1")
    for _ in range(2):
        caplog.clear()
        corpus_of(tmp_path)
        assert ".env" in caplog.text
        assert "b.pyc" in caplog.text


def test_validation_text_cannot_be_all_of_the_text(text_file):
    with pytest.raises(InputError, match="no text is left to train on"):
        corpus_of(text_file, validation=text_file)


def test_preparation_stops_at_max_tokens_and_reads_no_further(tmp_path):
    for n, letter in enumerate("XYZ"):
        path = write_records(
            tmp_path / f"{n}.jsonl", [letter + prose(500, 999 * n + m) for m in range(400)]
        )
        path.write_text(path.read_text() + "a broken line, which is never reached\n")
    corpus = corpus_of(tmp_path, max_tokens=60_000)
    assert 59_000 < corpus.train[0].targets <= 60_000
    text = corpus.tokenizer.decode(corpus.train[0].tokens)
    counts = [text.count(letter) for letter in "XYZ"]
    assert min(counts) > 0.8 * max(counts)


def test_an_interrupted_preparation_goes_on_to_the_same_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "GROUP_CHARS", 3000)
    monkeypatch.setattr(store, "GROUPS_BETWEEN_MARKS", 4)
    texts, calls = [prose(700, seed) for seed in range(300)], []
    unbroken = corpus_of(write_records(tmp_path / "a.jsonl", texts))
    encode = SentencePiece.encode

    def stop_once(self, texts):
        calls.append(texts)
        if len(calls) == 50:
            raise KeyboardInterrupt
        return encode(self, texts)

    monkeypatch.setattr(SentencePiece, "encode", stop_once)
    source = write_records(tmp_path / "b.jsonl", texts)
    with pytest.raises(KeyboardInterrupt):
        corpus_of(source)
    before = len(calls)
    assert corpus_of(source).digest == unbroken.digest
    assert len(calls) - before < 30  # Of over 60.


def test_an_existing_tokenizer_gives_its_own_tokens(tmp_path):
    texts = [prose(9000, seed) + " <|endoftext|>" for seed in range(5)]
    source = write_records(tmp_path / "text.jsonl", texts)
    given = write_records(tmp_path / "dev.jsonl", ["other words"])
    lines, prefix = prose(20_000).splitlines(), str(tmp_path / "theirs")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=prefix, vocab_size=200, minloglevel=2
    )
    unigram = sentencepiece.SentencePieceProcessor(f"{prefix}.model")
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(lines, 400, show_progress=False)
    bpe.save(f"{prefix}.json")

    peers = {".model": (unigram.encode, 2), ".json": (lambda text: bpe.encode(text).ids, 400)}
    for suffix, (encode, end) in peers.items():
        corpus = corpus_of(source, validation=given, tokenizer=tokenizer.load(prefix + suffix))
        expected = [end] + [token for text in texts for token in [*encode(text), end]]
        assert corpus.train[0].tokens.tolist() == expected


@pytest.mark.external
def test_a_tokenizer_comes_from_the_hub_by_name():
    gpt2 = tokenizer.load("openai-community/gpt2")
    assert gpt2.encode(["who are you?"])[0].tolist() == [8727, 389, 345, 30]
    assert (gpt2.vocab_size, gpt2.end) == (50_257, 50_256)
