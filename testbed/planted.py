"""Small GPT-2 models whose weights are set by hand, so that the mechanism is known.

A prompt is `<s> CUE WORD WORD ?`. The feature `cue` is 1 on the token `on` and 0 on `off`, and the score is
4 * out - 2: +2 if the feature `out` is 1 at the last token, -2 if it is 0.
"""

from dataclasses import replace

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from circuit_assay.common.prompts.pairs import Pair

CUE, END = 1, 4
FILLERS = [f"w{number}" for number in range(12)]
WIDTH, HEADS, D_HEAD, CONTEXT = 96, 8, 12, 8
SHARP = 60.0  # an attention score that leaves the other tokens nothing

# Two huge constant features fix the norm's scale, and every read subtracts a feature that stays 0, which undoes
# its centring. So the norm is the identity to about 1e-8.
_BALLAST = 1e4


class Planted:
    def __init__(self, layers=3, tokens=None, heads=HEADS, n_neurons=8):
        tokens = {"on": {"cue": 1}, "off": {}, **(tokens or {})}
        self.vocabulary = list(dict.fromkeys(["<s>", "?", "yes", "no", *tokens, *FILLERS]))
        config = transformers.GPT2Config(
            vocab_size=len(self.vocabulary),
            n_embd=WIDTH,
            n_layer=layers,
            n_head=heads,
            n_positions=CONTEXT,
            n_inner=n_neurons,
            activation_function="relu",
            tie_word_embeddings=False,
            bos_token_id=0,
            eos_token_id=0,
        )
        self.model = transformers.GPT2LMHeadModel(config).double().requires_grad_(False)
        self._features, self._units = {}, [0] * layers
        self._d_head = WIDTH // heads
        for name, parameter in self.model.named_parameters():
            parameter.fill_(_BALLAST * (2 / WIDTH) ** 0.5 if "ln_" in name and name.endswith("weight") else 0)
        body = self.model.transformer
        for position in range(CONTEXT):
            body.wpe.weight[position] = self._write({"+": _BALLAST, "-": -_BALLAST, "one": 1, f"at{position}": 1})
        for token, features in tokens.items():
            body.wte.weight[self.vocabulary.index(token)] = self._write(features)
        self.logit("yes", {"out": 4, "one": -2})

    def logit(self, token, reads):
        self.model.lm_head.weight[self.vocabulary.index(token)] = self._read(reads)
        return self

    def head(self, layer, index, reads, writes, at=END, unless=None, also=(), sharp=SHARP):
        """Copies `reads` from position `at` to `writes`; `also` are more such pairs. `unless` turns it to BOS."""
        attention = self.model.transformer.h[layer].attn
        query, key, value = (part * WIDTH + index * self._d_head for part in range(3))
        attention.c_attn.weight[:, query] = self._read({"one": sharp * self._d_head**0.5})
        attention.c_attn.weight[:, key] = self._read({f"at{at}": 2, "at0": 1})
        if unless:
            attention.c_attn.weight[:, query + 1] = self._read({unless: sharp * self._d_head**0.5})
            attention.c_attn.weight[:, key + 1] = self._read({"at0": 2})
        for channel, (source, target) in enumerate([(reads, writes), *also]):
            attention.c_attn.weight[:, value + channel] = self._read(source)
            attention.c_proj.weight[index * self._d_head + channel] = self._write(target)
        return self

    def relu(self, layer, reads, writes):
        mlp, unit = self.model.transformer.h[layer].mlp, self._units[layer]
        mlp.c_fc.weight[:, unit], mlp.c_proj.weight[unit] = self._read(reads), self._write(writes)
        self._units[layer] += 1
        return self

    def dictionary(self, features):
        """The weights of one whose features each read and write these."""
        reads, writes = zip(*features, strict=True)
        return {
            "W_enc": torch.stack(list(map(self._read, reads)), 1),
            "W_dec": torch.stack(list(map(self._write, writes))),
        }

    def vector(self, features):
        """The direction of the stream that these features make up."""
        return self._write(features).numpy()

    def save(self, folder):
        backend = Tokenizer(models.WordLevel({token: index for index, token in enumerate(self.vocabulary)}, "<s>"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")
        tokenizer.save_pretrained(folder)
        self.model.save_pretrained(folder)
        return str(folder)

    def _write(self, features):
        vector = torch.zeros(WIDTH, dtype=torch.float64)
        for name, weight in ({features: 1} if isinstance(features, str) else features).items():
            vector[self._features.setdefault(name, len(self._features) + 1)] = weight
        return vector

    def _read(self, features):
        vector = self._write(features)
        vector[0] = -vector.sum()
        return vector


def pairs(count=24):
    fillers = [f"{FILLERS[number % 12]} {FILLERS[number // 12]}" for number in range(count)]
    return [Pair(f"on {text} ?", f"off {text} ?", ("yes",), ("no",), positions={"cue": 0}) for text in fillers]


def rows(given=None):
    """Pairs as a user would write them."""
    return [
        {"clean": p.clean, "corrupt": p.twin, "answer": p.answers[0], "wrong_answer": p.wrong_answers[0]}
        for p in given or pairs()
    ]


def chain():
    """L0H0 -> L1H0 -> L2H0."""
    return Planted().head(0, 0, "cue", "a", at=CUE).head(1, 0, "a", "b").head(2, 0, "b", "out")


CHAIN_EDGES = ["embed->L0H0.v", "L0H0->L1H0.v", "L1H0->L2H0.v", "L2H0->logits"]


def shares():
    """L0H0 carries 60% of the effect, L1H1 30% and L2H2 10%."""
    model = Planted().head(0, 0, "cue", {"out": 0.6}, at=CUE).head(1, 1, "cue", {"out": 0.3}, at=CUE)
    return model.head(2, 2, "cue", {"out": 0.1}, at=CUE)


def _two_causes():
    return Planted().head(0, 0, "cue", "a", at=CUE).head(1, 1, "cue", "b", at=CUE)


def conjunction():
    """L0H0 AND L1H1."""
    return _two_causes().relu(2, {"a": 1, "b": 1, "one": -1}, "out")


def redundancy():
    """L0H0 OR L1H1."""
    return _two_causes().relu(2, {"a": 1, "b": 1}, "out").relu(2, {"a": 1, "b": 1, "one": -1}, {"out": -1})


def backup():
    """L0H0 does the work, and silences L1H1, which would do it otherwise."""
    return Planted().head(0, 0, "cue", {"a": 1, "out": 1}, at=CUE).head(1, 1, "cue", "out", at=CUE, unless="a")


def cancellation():
    """L0H0 carries the effect. L0H1 -> L1H0 adds +1 or -1 to `out`, by the first filler, and so 0 on average."""
    signs = {word: {"minus": 1} for word in FILLERS[::2]}
    model = Planted(tokens=signs).head(0, 0, "cue", "out", at=CUE).head(0, 1, "cue", "a", at=CUE)
    model.head(0, 2, "minus", "sign", at=CUE + 1).head(1, 0, "a", "b")
    return model.relu(2, {"b": 1, "sign": -2}, "out").relu(2, {"b": 1, "sign": 2, "one": -2}, {"out": -1})


def both_ways(count=24):
    """Half of the prompts have the cue and half do not, so that a random donor is often wrong."""
    flipped = [Pair(p.twin, p.clean, ("no",), ("yes",), positions=p.positions) for p in pairs(count // 2)]
    return [
        replace(pair, variables={"cue": pair.clean.split()[0], "word": pair.clean.split()[1]})
        for pair in pairs(count // 2) + flipped
    ]


def claim(roles, *pathways, **declared):
    """A circuit document. A pathway is written 'a -> b' or 'a -> b v'; `declared` holds for every role."""
    links = [pathway.replace("->", "").split() for pathway in pathways]
    return {
        "roles": {name: {"heads": heads, **declared} for name, heads in roles.items()},
        "pathways": [{"sender": link[0], "receiver": link[1], "inputs": link[2:]} for link in links],
    }


def chain_claim(index=0, **declared):
    """The truth about `chain`, or with another index the same about idle heads."""
    roles = {name: f"L{layer}H{index}" for layer, name in enumerate("abc")}
    return claim(roles, "a -> b v", "b -> c v", "c -> logits", **declared)


def suppressed():
    """L0H0 gives the whole effect. L1H1 takes most of it back, and L2H2, outside the circuit, makes up for that."""
    model = Planted().head(0, 0, "cue", "out", at=CUE).head(1, 1, "cue", {"out": -0.8}, at=CUE)
    return model.head(2, 2, "cue", {"out": 0.8}, at=CUE)


def neurons():
    """L0H0 fetches the cue, L0N0 and L0N1 pass on 3/4 and 1/4 of it, and L1N0 writes the answer.

    The other neurons follow the cue as strongly, and write where nothing reads.
    """
    model = Planted(layers=2, n_neurons=48).head(0, 0, "cue", "a", at=CUE)
    model.relu(0, "a", {"b": 0.75}).relu(0, "a", {"b": 0.25}).relu(1, "b", "out")
    for layer, read in enumerate("ab"):
        for number in range(46):
            model.relu(layer, {read: 0.6 + number / 100}, {"unread": 0.01})
    return model


def directions():
    """Before layer 1, the last token has the cue as the feature `a`, among twelve that follow the fillers.

    MLP 0 holds an illusion. Its neuron 0 follows the cue and writes where nothing reads. Its neuron 1 never changes,
    but would move the answer. Their sum reads the one and writes to the other.
    """
    sizes = np.random.default_rng(0).normal(0, 0.5, (len(FILLERS), 6))
    tokens = {word: {f"f{n}": size for n, size in enumerate(own)} for word, own in zip(FILLERS, sizes, strict=True)}
    model = Planted(layers=2, tokens=tokens, n_neurons=16).head(0, 0, "cue", "a", at=CUE)
    for index, name in enumerate("gh", 1):
        first, *others = ((f"f{n}", f"{name}{n}") for n in range(6))
        model.head(0, index, *first, at=CUE + index, also=others)
    others = [f"{name}{n}" for name in "gh" for n in range(6)]
    model.relu(0, "a", "unread").relu(0, {"one": 2}, "dormant")
    for word, name in zip(FILLERS, others, strict=True):
        model.relu(0, {name: 1, "one": 2}, "unread").logit(word, {name: 2})
    return model.head(1, 0, {"a": 1, "dormant": 1, "one": -2, "g0": 0.1, "h1": 0.1}, "out")


ILLUSION = np.eye(16)[:2].sum(0)


def varied_rows(count, seed):
    """The cue goes both ways, and a twin has other fillers too."""
    rng, rows = np.random.default_rng(seed), []
    for number, one in enumerate(rng.permutation(144)[:count]):
        cues, answers, other = ("on", "off")[:: (-1) ** number], ("yes", "no")[:: (-1) ** number], rng.integers(144)
        texts = [f"{cue} {FILLERS[n % 12]} {FILLERS[n // 12]} ?" for cue, n in zip(cues, (one, other), strict=True)]
        rows.append(dict(zip(("clean", "corrupt", "answer", "wrong_answer"), (*texts, *answers), strict=True)))
        rows[-1] |= {"variable:cue": cues[0], "position:cue": cues[0]}
    return rows
