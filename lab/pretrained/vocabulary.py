"""The tokenizer of a published model, and ours in the form in which those are published."""

from typing import Any

import sentencepiece
import tokenizers
from tokenizers import decoders, models

from lab.data.tokenizer import (
    END_NAMES,
    SPACE_MARK,
    HuggingFace,
    Published,
    SentencePiece,
    Tokenizer,
)
from lab.errors import InputError
from lab.pretrained import hub

PROBE = "  Two  spaces,\ta tab,\n\nnaïve café, 東京 🙂 and 1,024.50 of the people's rights. "


def read(model: str, config: dict[str, Any]) -> Tokenizer:
    if not (path := hub.find(model, HuggingFace.FILE) or hub.find(model, SentencePiece.FILE)):
        raise InputError(f"{model}: has no {HuggingFace.FILE} or {SentencePiece.FILE}.")
    ends = config.get("eos_token_id")
    try:
        if path.name == HuggingFace.FILE:
            return Published(path.read_bytes(), ends if isinstance(ends, list) else [ends])
        pieces = SentencePiece(path.read_bytes())
    except Exception as error:  # Both libraries raise bare ones.
        raise InputError(f"{path}: damaged, or not a tokenizer ({str(error)[:200]}).") from None
    start = _processor(pieces).bos_id()
    pieces.start = [start] if start >= 0 else []
    return pieces


def publish(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    if isinstance(tokenizer, HuggingFace):
        published = tokenizers.Tokenizer.from_str(tokenizer.content.decode())
        if not isinstance(tokenizer, Published):  # It was trained with nothing put first.
            published.post_processor = tokenizers.processors.Sequence([])
            if published.id_to_token(tokenizer.end) is None:
                published.add_special_tokens([END_NAMES[0]])
        return published

    processor = _processor(tokenizer)
    # With real spaces for their mark, the mark itself is spelt in bytes, as it is in training.
    pieces = [processor.id_to_piece(n).replace(SPACE_MARK, " ") for n in range(len(processor))]
    ids = {piece: n for n, piece in enumerate(pieces)}
    by_rank = sorted(pieces, key=lambda piece: -processor.get_score(ids[piece]))
    halves = ((piece[:n], piece[n:]) for piece in by_rank for n in range(1, len(piece)))
    merges = [pair for pair in halves if pair[0] in ids and pair[1] in ids]
    published = tokenizers.Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    published.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    published.add_special_tokens([[*pieces, END_NAMES[0]][tokenizer.end]])
    if published.encode(PROBE).ids != [*tokenizer.start, *tokenizer.encode([PROBE])[0]]:
        raise InputError(
            "This SentencePiece tokenizer has no exact form as a tokenizer.json. Train with the "
            "tokenizer.json of its model in data.tokenizer."
        )
    return published


def _processor(tokenizer: Tokenizer) -> sentencepiece.SentencePieceProcessor:
    return sentencepiece.SentencePieceProcessor(model_proto=tokenizer.content)
