"""A planted model with a cross-layer transcoder that is exact, and the attribution graph that is true of it.

On the prompt, feature 0 of layer 0 follows the cue and feature 1 follows the heat. Feature 0 of layer 1 follows the
first of those and raises `yes` by 4. Feature 1 follows the second and lowers it by 1. All other features fire about as
strongly, and write next to nothing that is read.
"""

import json

import numpy as np
import torch

from testbed import planted, transcoders

PROMPT, WIDTH, END = "<s> on hot w1 ?", 40, 4
SUPERNODES = [["the cue", "0_0_4"], ["the heat", "0_1_4"], ["say yes", "1_0_4"], ["doubt", "1_1_4"]]
WIRED = [[("a", "b"), ("c", "d")], [("b", {"out": 1}), ("d", {"out": -0.25})]]
_SIZES, _LEAKS = np.random.default_rng(0).uniform([[[0.7]], [[-0.005]]], [[[1.3]], [[0.005]]], (2, 2, WIDTH))


def build():
    model = planted.Planted(layers=2, tokens={"hot": {"heat": 1}, "cold": {}}, n_neurons=WIDTH)
    model.head(0, 0, "cue", "a", at=planted.CUE).head(0, 1, "heat", "c", at=planted.CUE + 1)
    for layer in range(2):
        for reads, writes in features(layer):
            model.relu(layer, reads, writes)
    return model


def features(layer):
    idle = (({"one": size}, {"out": leak}) for size, leak in zip(_SIZES[layer, 2:], _LEAKS[layer, 2:], strict=True))
    return [*WIRED[layer], *idle]


def save_transcoder(folder):
    first, last = (build().dictionary(features(layer)) for layer in range(2))
    decoders = [torch.stack([first["W_dec"], 0 * first["W_dec"]], 1), last["W_dec"][:, None]]
    return transcoders.cross_layer(folder, [first["W_enc"].T, last["W_enc"].T], decoders)


def graph(supernodes=SUPERNODES, exchanged=()):
    """`exchanged` are pairs of nodes that have each other's outgoing links."""
    vocabulary = build().vocabulary
    logit = f"3_{vocabulary.index('yes')}_{END}"
    # The links into a logit are for its lead over the mean of all logits.
    lead = 4 * (1 - 1 / len(vocabulary))
    weights = {("0_0_4", "1_0_4"): 1, ("0_1_4", "1_1_4"): 1, ("1_0_4", logit): lead, ("1_1_4", logit): -lead / 4}
    nodes = [{"node_id": logit, "feature_type": "logit", "is_target_logit": True}]
    nodes += [{"node_id": "E_0_0", "feature_type": "embedding", "influence": 0.01}]
    nodes += [{"node_id": "0_1_2", "feature_type": "mlp reconstruction error", "influence": 0.02}]
    for layer, number in np.ndindex(2, WIDTH):
        name, size = f"{layer}_{number}_{END}", 1 if number < 2 else _SIZES[layer, number]
        kind = {"feature_type": "cross layer transcoder", "influence": (1 + number + layer / 2) / (2 + WIDTH)}
        nodes.append({"node_id": name, "activation": size, **kind})
        weights |= {(name, logit): lead * size * _LEAKS[layer, number]} if number >= 2 else {}
    other = dict(exchanged) | {b: a for a, b in exchanged}
    return {
        "metadata": {"scan": "planted", "prompt": PROMPT, "prompt_tokens": PROMPT.split()},
        "qParams": {"pinnedIds": [one for group in supernodes for one in group[1:]], "supernodes": supernodes},
        "nodes": nodes,
        "links": [{"source": other.get(a, a), "target": b, "weight": weight} for (a, b), weight in weights.items()],
    }


def save_graph(path, document=None):
    path.write_text(json.dumps(document or graph()))
    return path
