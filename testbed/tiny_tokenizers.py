"""Tiny tokenizers that treat spaces as the published kinds do."""

import string

import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

_CORPUS = [
    "So Mary and Anna and John gave it to 2 + 3 = 5 8 0 17 32 Yes No It was five",
    "Mary\nAnna\nJohn\nYes\nNo\nreturn\ndef",
    "if Mary:\n    return x\n    def f\n    x\n        return\n    5\n        8",
]


def _trained(steps, decoder, alphabet):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence(steps), decoder
    backend.train_from_iterator(_CORPUS, trainers.BpeTrainer(special_tokens=["<s>"], initial_alphabet=alphabet))
    return backend


def _byte_level(*steps):
    steps = [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False)]
    return _trained(steps, decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet())


def _runs_of_spaces():
    backend = _byte_level()
    backend.add_tokens([AddedToken(" " * length, normalized=True) for length in range(2, 9)])
    backend.post_processor = processors.ByteLevel(trim_offsets=True)
    return backend


def _sentencepiece():
    alone = pre_tokenizers.Split(Regex(r"[\d\n:]"), "isolated")
    steps = [pre_tokenizers.Metaspace(prepend_scheme="first"), alone]
    backend = _trained(steps, decoders.Metaspace(prepend_scheme="first"), list(string.printable))
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return backend


KINDS = {
    "byte level": _byte_level,  # as GPT-2
    "lone digits": lambda: _byte_level(pre_tokenizers.Digits(individual_digits=True)),  # as SmolLM2
    "runs of spaces": _runs_of_spaces,  # as Pythia
    "sentencepiece": _sentencepiece,  # as Llama-2
}


def tokenizer_of(kind):
    return transformers.PreTrainedTokenizerFast(tokenizer_object=KINDS[kind](), bos_token="<s>", eos_token="<s>")
