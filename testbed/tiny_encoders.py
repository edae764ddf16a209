"""Tiny random encoders of each family, with prompts for them. The texts are model-written."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers

LABELS = ("negative", "positive", "neutral")
_SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 4}
_BERT = {**_SIZES, "intermediate_size": 24}
TEXT_FAMILIES = {
    "bert": _BERT,
    "roberta": {**_BERT, "type_vocab_size": 1},
    "xlm-roberta": {**_BERT, "type_vocab_size": 1},
    "distilbert": {**_SIZES, "hidden_dim": 24},
}
_THINGS = ("film", "book", "meal", "song", "play", "room", "trip", "show")
_GOOD, _BAD = ("good", "great", "fine", "nice"), ("bad", "poor", "dull", "goodless")  # the last is two tokens
_WORDS = [*_THINGS, *_GOOD, *_BAD[:-1], "the", "was", "very", "and", "it", "so", "i", "liked", "a", "."]


def tokenizer_of(family: str) -> Any:
    if "roberta" not in family:
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS, "##less"]
        kind = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
        return kind(vocab={token: number for number, token in enumerate(tokens)})
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    special, letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], list("abcdefghijklmnopqrstuvwxyz")
    corpus = [" " + " ".join(_WORDS), "the", "it", "i"]
    trained.train_from_iterator(corpus, trainers.BpeTrainer(special_tokens=special, initial_alphabet=letters))
    model = json.loads(trained.to_str())["model"]
    merges = list(map(tuple, model["merges"]))
    return transformers.RobertaTokenizer(model["vocab"], merges, mask_token=AddedToken("<mask>", lstrip=True))


def build(family: str, masked: bool = False, **changes: Any) -> tuple[Any, Any]:
    """Return a model and its tokenizer or, for `vit`, its image processor. No norm or bias is left at its default."""
    torch.manual_seed(0)
    options: dict[str, Any] = {"id2label": dict(enumerate(LABELS)), **changes}
    kind: Any = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForSequenceClassification
    if family == "vit":
        kind, reader = transformers.AutoModelForImageClassification, transformers.ViTImageProcessorPil(size=12)
        options |= {**_BERT, "image_size": 12, "patch_size": 4}
    else:
        reader = tokenizer_of(family)
        options |= {**TEXT_FAMILIES[family], "vocab_size": len(reader), "max_position_embeddings": 40}
    model = kind.from_config(transformers.AutoConfig.for_model(family, **options), attn_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.25 * torch.randn_like(parameter)
    return model.eval(), reader


def trained(family: str, masked: bool = False) -> tuple[Any, Any]:
    """Return a model that gives the rows' prompts their answer, and their twins the wrong one."""
    model, reader = build(family, masked)
    if family == "vit":
        inputs = reader(
            [row[side] for row in image_rows(32) for side in ("image", "corrupt_image")], return_tensors="pt"
        )
    else:
        texts = [row[side] for row in text_rows(32, masked) for side in ("clean", "corrupt")]
        inputs = reader(
            [text.replace("[MASK]", reader.mask_token) for text in texts], return_tensors="pt", padding=True
        )
    answers = [reader.encode(word, add_special_tokens=False)[0] for word in (" good", " bad")] if masked else [1, 0]
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        logits = model(**inputs).logits
        logits = logits[inputs["input_ids"] == reader.mask_token_id] if masked else logits
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(answers * 32)).backward()
        optimizer.step()
    return model, reader


def save(parts: tuple[Any, Any], folder: Path) -> str:
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def text_rows(count: int = 12, masked: bool = False, paired: bool = False) -> list[dict[str, Any]]:
    """The prompts have several lengths, and some twins are longer than their prompts."""
    rng, rows = random.Random(0), []
    for thing, good in rng.sample([(thing, good) for thing in _THINGS for good in _GOOD], count):
        start, end = f"the {thing} was{' very' * rng.randrange(2)}", " so it was [MASK] ." if masked else " ."
        row = {"clean": f"{start} {good}{end}", "corrupt": f"{start} {rng.choice(_BAD)}{end}", "position:word": good}
        row |= (
            {"answer": "good", "wrong_answer": "bad"} if masked else {"answer": "positive", "wrong_answer": "negative"}
        )
        rows.append(row | ({"text_pair": f"i liked a {thing}", "position:verb": "liked"} if paired else {}))
    return rows


def image_rows(count: int = 8) -> list[dict[str, Any]]:
    """Each twin differs from its prompt in the top left patch alone."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        clean = rng.integers(256, size=(12, 12, 3), dtype=np.uint8)
        twin = clean.copy()
        twin[:4, :4] = 0
        row = {"image": Image.fromarray(clean), "corrupt_image": Image.fromarray(twin), "position:word": "box(0,0,4,4)"}
        rows.append(row | {"answer": "positive", "wrong_answer": "negative"})
    return rows
