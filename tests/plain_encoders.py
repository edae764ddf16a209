"""Patches of an encoder by PyTorch's hooks, on what its own tokenizer or processor makes of each row."""

from contextlib import nullcontext

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoTokenizer

from tests.plain_hooks import PlainEdges, Vector

# The layers, and in each the query, the heads' output projection and the MLP's.
_BERT = "encoder.layer", "attention.self.query", "attention.output.dense", "output.dense"
_PATHS = {
    "distilbert": ("transformer.layer", "attention.q_lin", "attention.out_lin", "ffn.lin2"),
    "vit": ("layers", "attention.q_proj", "attention.o_proj", "mlp.fc2"),
}


class PlainEncoder(PlainEdges):
    def __init__(self, model, reader, rows):
        self.model, self.reader, self.rows = model, reader, rows
        layers, *self._paths = _PATHS.get(model.config.model_type, _BERT)
        self.layers = model.base_model.get_submodule(layers)

    @classmethod
    def named(cls, kind, name, rows):
        model = kind.from_pretrained(name, attn_implementation="eager").eval()
        return cls(model, (AutoImageProcessor if "image" in rows[0] else AutoTokenizer).from_pretrained(name), rows)

    def _columns(self, index):
        size = self.model.config.hidden_size // self.model.config.num_attention_heads
        return slice(index * size, (index + 1) * size)

    def query(self, layer, index):
        return Vector(self.layers[layer].get_submodule(self._paths[0]), False, self._columns(index))

    def head(self, layer, index):
        return Vector(self.layers[layer].get_submodule(self._paths[1]), True, self._columns(index))

    def mlp(self, layer):
        return Vector(self.layers[layer].get_submodule(self._paths[2]), False)

    def neuron(self, layer, index):
        return Vector(self.mlp(layer).module, True, slice(index, index + 1))

    def inputs(self, row, is_twin=False):
        if "image" in row:
            return self.reader(row["corrupt_image" if is_twin else "image"], return_tensors="pt")
        text = row["corrupt" if is_twin else "clean"].replace("[MASK]", self.reader.mask_token)
        return self.reader(text, row.get("text_pair"), return_tensors="pt")

    def lines_up(self, row):
        return [one.shape for one in self.inputs(row).values()] == [
            one.shape for one in self.inputs(row, True).values()
        ]

    def read(self, vector, inputs):
        seen = []
        with torch.no_grad(), vector.edited(lambda value: seen.append(value) or value):
            self.model(**inputs)
        return seen[0]

    def score(self, row, inputs):
        logits, answers = self.model(**inputs).logits[0], (row["answer"], row["wrong_answer"])
        if logits.ndim == 1:
            labels = [label.casefold().split(", ") for _, label in sorted(self.model.config.id2label.items())]
            right, wrong = (next(n for n, names in enumerate(labels) if own.casefold() in names) for own in answers)
            return logits[right] - logits[wrong]
        (right,), (wrong,) = (self.reader.encode(f" {own}", add_special_tokens=False) for own in answers)
        (logits,) = logits[inputs["input_ids"][0] == self.reader.mask_token_id]
        return logits[right] - logits[wrong]

    @torch.no_grad()
    def scores(self, hooks=lambda clean, twin: nullcontext(), is_twin=False):
        found = []
        for row in self.rows:
            with hooks(self.inputs(row), self.inputs(row, True)):
                found.append(self.score(row, self.inputs(row, is_twin)).item())
        return np.array(found)

    def noised(self, vector, positions=slice(None)):
        def hooks(clean, twin):
            value = self.read(vector, clean)
            value[:, positions] = self.read(vector, twin)[:, positions]
            return vector.edited(lambda _: value)

        return self.scores(hooks)
