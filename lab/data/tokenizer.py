"""Tokenizers: one trained here, through which any text passes unchanged, or an existing one."""

import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import sentencepiece
import tokenizers
from numpy.typing import NDArray

from lab import files
from lab.errors import InputError
from lab.files import AnyPath

RESERVED = 2 + 256  # The unknown and end tokens, and one for each byte.
MIN_VOCAB, MAX_VOCAB = RESERVED + 2, 1_000_000
SPACE_MARK = "▁"  # How SentencePiece writes a space.
END_NAMES = ("<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "[SEP]")


class Tokenizer(ABC):
    FILE: str
    content: bytes  # Of its file.
    vocab_size: int
    end: int  # The token between documents. One is added to a tokenizer that has none.
    other_ends: Sequence[int] = ()  # These two are of published models.
    start: Sequence[int] = ()  # What comes before every text.

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[NDArray[np.int32]]:
        """The tokens of each text. It lets other threads run."""

    @abstractmethod
    def decode(self, tokens: Iterable[int]) -> str:
        """The text, without end tokens."""


class SentencePiece(Tokenizer):
    FILE = "tokenizer.model"

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=content)
        self.end = processor.eos_id() if processor.eos_id() >= 0 else processor.vocab_size()
        self.vocab_size = max(processor.vocab_size(), self.end + 1)
        self._mark = [processor.piece_to_id(f"<0x{byte:02X}>") for byte in SPACE_MARK.encode()]

    @classmethod
    def train(cls, texts: Sequence[str], vocab_size: int) -> "SentencePiece":
        """Learn up to `vocab_size` BPE tokens from texts of a few thousand characters at most."""
        # The trainer fails if the alphabet outgrows the vocabulary, as Chinese can. Characters
        # past half of the free tokens are hidden behind a tab, and so are spelt in bytes.
        counts = Counter("".join(texts))
        common = (vocab_size - RESERVED) // 2
        hide = {ord(character): "\t" for character, _ in counts.most_common()[common:]}
        # The trainer skips a text with U+2585 in it, and needs a character to learn from.
        hide |= {ord(SPACE_MARK): "\t", 0x2585: "\t"}
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([" ", *(text.translate(hide) for text in texts)]),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            max_sentence_length=1 << 16,
            bos_id=-1,
            eos_id=1,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def encode(self, texts: Sequence[str]) -> list[NDArray[np.int32]]:
        tokens = list(self._processor.encode(list(texts), return_type="numpy", num_threads=1))
        for index, text in enumerate(texts):
            # It would come back as a space, so spell it in bytes.
            if SPACE_MARK in text and self._processor.is_byte(self._mark[0]):
                first, *rest = (self._processor.encode(part) for part in text.split(SPACE_MARK))
                spelt = first + [token for part in rest for token in self._mark + part]
                tokens[index] = np.array(spelt, np.int32)
        return tokens

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._processor.decode([int(token) for token in tokens if token != self.end]))


class HuggingFace(Tokenizer):
    FILE = "tokenizer.json"

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._tokenizer = tokenizer = tokenizers.Tokenizer.from_str(content.decode())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        known = (name for name in END_NAMES if tokenizer.token_to_id(name) is not None)
        tokenizer.add_special_tokens([end := next(known, END_NAMES[0])])
        tokenizer.encode_special_tokens = True  # A document that spells one out stays text.
        vocabulary = tokenizer.get_vocab()
        self.end, self.vocab_size = vocabulary[end], max(vocabulary.values()) + 1

    def encode(self, texts: Sequence[str]) -> list[NDArray[np.int32]]:
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._tokenizer.decode([int(token) for token in tokens]))


class Published(HuggingFace):
    """Reads a text as `transformers` does, with the tokens that its file puts first."""

    def __init__(self, content: bytes, ends: Iterable[object] = ()) -> None:
        self.content = content
        self._tokenizer = tokenizer = tokenizers.Tokenizer.from_str(content.decode())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.vocab_size = max(tokenizer.get_vocab().values()) + 1
        given = [end for end in ends if isinstance(end, int) and 0 <= end < self.vocab_size]
        named = [end for end in map(tokenizer.token_to_id, END_NAMES) if end is not None]
        self.end, *self.other_ends = given or named[:1] or [self.vocab_size]
        wrapped = tokenizer.encode("a")
        self.start = wrapped.ids[: [*wrapped.special_tokens_mask, 0].index(0)]


KINDS = (HuggingFace, SentencePiece)


def stored_in(folder: AnyPath) -> Tokenizer | None:
    kind = next((kind for kind in KINDS if (folder / kind.FILE).exists()), None)
    return kind((folder / kind.FILE).read_bytes()) if kind else None


def load(name: str) -> Tokenizer:
    """A tokenizer's file, a folder that has one, or the name of a model on the Hugging Face Hub."""
    path = files.typed(name)
    like_a_path = path.suffix.lower() in (".model", ".json") or name.startswith((".", "/", "~"))
    if like_a_path and not path.exists():
        raise InputError(f"data.tokenizer: {name}: no such file or folder.")
    try:
        if path.is_dir():
            tokenizer = stored_in(path)
        elif path.is_file():
            kind = HuggingFace if path.suffix.lower() == ".json" else SentencePiece
            tokenizer = kind(path.read_bytes())
        else:
            tokenizer = HuggingFace(tokenizers.Tokenizer.from_pretrained(name).to_str().encode())
    except Exception as error:  # Both libraries raise bare ones.
        what = "not a SentencePiece or Hugging Face tokenizer"
        what = what if path.exists() else "no such file, and the Hugging Face Hub did not give it"
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"data.tokenizer: {name}: {what} ({cause}).") from error
    if tokenizer is None:
        raise InputError(f"data.tokenizer: {name}: has no tokenizer.json or tokenizer.model.")
    if not 1 < tokenizer.vocab_size <= MAX_VOCAB:
        raise InputError(f"data.tokenizer: {name}: it must have from 2 to {MAX_VOCAB:,} tokens.")
    return tokenizer
