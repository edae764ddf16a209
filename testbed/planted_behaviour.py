"""A planted model that writes, with a behaviour that lies along one known direction.

Each token that it writes has a content and a form. The form is `Y` after the cue `on`, and otherwise `n`. The content
follows twelve features of the prompt's other words, so that random directions can disturb it in many ways.
"""

import numpy as np

from testbed.planted import CUE, FILLERS, WIDTH, Planted

SITE, MATCH = "blocks.1.hook_resid_pre", "Y"
_CONTENTS = [f"{name}{number}" for name in "gh" for number in range(6)]
_SHARPNESS = 6  # of the content's logits


def build():
    """Before layer 1, every token after the cue has it as `a`. Without `sane`, the model writes only `junk`.

    `odd` says whether the first filler has an odd number. It is there to be read, and nothing reads it.
    """
    sizes = np.random.default_rng(0).normal(0, 0.5, (len(FILLERS), 6))
    tokens = {
        word: {f"f{n}": size for n, size in enumerate(own)} | {"is_odd": number % 2}
        for number, (word, own) in enumerate(zip(FILLERS, sizes, strict=True))
    }
    written = {f"{form}{content}": {} for form in "Yn" for content in _CONTENTS}
    model = Planted(layers=2, tokens=tokens | written | {"junk": {}}).head(0, 0, "cue", "a", at=CUE)
    for index, name in enumerate("gh", 1):
        first, *others = ((f"f{n}", f"{name}{n}") for n in range(6))
        model.head(0, index, *first, at=CUE + index, also=others)
    model.head(0, 3, "is_odd", "odd", at=CUE + 1).relu(0, "one", "sane").relu(1, "a", "out")
    for token in written:
        sign = 1 if token[0] == "Y" else -1
        model.logit(token, {token[1:]: _SHARPNESS, "out": sign, "one": 10 - sign / 2})
    return model.logit("junk", {"one": 40, "sane": -40})


def prompts(cue, count, seed):
    chosen = np.random.default_rng([seed, cue == "on"]).permutation(144)[:count]
    return [f"{cue} {FILLERS[number % 12]} {FILLERS[number // 12]} ?" for number in chosen]


def labelled(count, seed):
    """Each row has the cue's answers, and both variables."""
    answers = {"on": ("yes", "no"), "off": ("no", "yes")}
    return [
        {"text": text, "cue": cue, "odd": int(text.split()[1][1:]) % 2, "answer": right, "wrong_answer": wrong}
        for cue, (right, wrong) in answers.items()
        for text in prompts(cue, count // 2, seed)
    ]


def breaking(seed):
    """A direction that stops the behaviour by breaking the model, with some of the contents mixed in."""
    rng = np.random.default_rng(seed)
    return build().vector({"sane": 1} | dict(zip(_CONTENTS, rng.normal(0, 0.1, len(_CONTENTS)), strict=True)))


def drawn_evenly(seed):
    return np.random.default_rng(seed).normal(size=WIDTH)
