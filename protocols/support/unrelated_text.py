"""Text that has nothing to do with any task. The sentences are model-written."""

from typing import TYPE_CHECKING

from circuit_assay import NotApplicable
from circuit_assay.common.memo import remembered
from circuit_assay.common.prompts.pairs import Example, Score, Text, Tokens

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine

_SENTENCES = (
    "The committee will meet again in March to review the budget for the new bridge.",
    "Add the flour slowly, and stir until the mixture is smooth and begins to thicken.",
    "Most of the island is covered in forest, and only two roads cross the interior.",
    "She parked behind the station and walked the last half mile along the canal.",
    "The function returns an empty list if no file in the folder matches the pattern.",
    "Water expands when it freezes, which is why pipes sometimes burst during the winter.",
    "The second half began with a corner, and the visitors made two changes soon after.",
    "Prices for copper were little changed on Tuesday as traders waited for the report.",
)
_MOST_TOKENS = 16  # of each sentence


def unrelated_text(engine: "Engine") -> list[Tokens]:
    model, encoder = engine.model, engine.prompts.encoder
    if not model.has_tokenizer:
        raise NotApplicable("This needs English sentences as unrelated text, and the model has no tokenizer.")
    opening = (model.tokenizer.bos_token_id,) if encoder.bos else ()
    return [(*opening, *encoder.tokens(sentence))[: min(_MOST_TOKENS, model.context)] for sentence in _SENTENCES]


@remembered
def whole_sentences(engine: "Engine") -> "Engine":
    """Each is scored by KL divergence at all its tokens."""
    texts = unrelated_text(engine)
    examples = [Example(Text(text[:1]), Text(text[:1]), (text[1:],), ()) for text in texts]
    return engine.on(engine.prompts.others("unrelated text", examples, Score.KL_ANSWER))


@remembered
def continued(engine: "Engine") -> "Engine":
    """Each is scored so on its second half. Its first half is the prompt, with that of the one before as its twin."""
    texts = unrelated_text(engine)
    cut = max(1, min(map(len, texts)) // 2)
    examples = [Example(Text(own[:cut]), Text(texts[n - 1][:cut]), (own[cut:],), ()) for n, own in enumerate(texts)]
    return engine.on(engine.prompts.others("unrelated text", examples, Score.KL_ANSWER))


@remembered
def beginnings(engine: "Engine") -> "Engine":
    """Each sentence is cut at three lengths, and has the one before it as its twin. KL divergence scores it."""
    texts = unrelated_text(engine)
    shortest = min(map(len, texts))
    examples = [
        Example(Text(text[:length]), Text(texts[index - 1][:length]), (), ())
        for length in dict.fromkeys(max(2, shortest * share // 4) for share in (4, 3, 2))
        for index, text in enumerate(texts)
    ]
    return engine.on(engine.prompts.others("unrelated text", examples, Score.KL))
