"""Patches and gradients by PyTorch's hooks on a Hugging Face model, one text at a time and without the engine."""

from contextlib import nullcontext

import numpy as np
import torch

from circuit_assay.common.selfcheck.plain import Vector


class PlainEdges:
    """For any class that has `read` and `scores`."""

    def noised_edge(self, head, norm, projected=None):
        """The head's change reaches what this norm reads, or only `projected`, which is computed from that."""

        def hooks(clean, twin):
            shift = (self.read(head, twin) - self.read(head, clean)) @ head.module.weight[:, head.columns].T
            shifted = Vector(norm, True).edited(lambda stream: stream + shift)
            if projected is None:
                return shifted
            with shifted:
                value = self.read(projected, clean)
            return projected.edited(lambda _: value)

        return self.scores(hooks)


class PlainHooks(PlainEdges):
    """For models whose modules are named as Llama's. The examples are an experiment's."""

    def __init__(self, model, examples):
        self.model, self.examples = model, examples

    @property
    def layers(self):
        return self.model.get_decoder().layers

    def head(self, layer, index):
        projection = self.layers[layer].self_attn.o_proj
        size = projection.in_features // self.model.config.get_text_config().num_attention_heads
        return Vector(projection, True, slice(index * size, (index + 1) * size))

    def mlp(self, layer):
        names = ("mlp", "block_sparse_moe", "feed_forward")
        return Vector(next(module for name, module in self.layers[layer].named_children() if name in names), False)

    def neuron(self, layer, index):
        return Vector(self.mlp(layer).module.down_proj, True, slice(index, index + 1))

    def read(self, vector, tokens):
        seen = []
        with torch.no_grad(), vector.edited(lambda value: seen.append(value) or value):
            self.model(tokens)
        return seen[0]

    def scores(self, hooks=lambda clean, twin: nullcontext()):
        """`hooks` takes the tokens of the prompt and of its twin, each followed by the start of an answer."""
        with torch.no_grad():
            return np.array([self._score(example, hooks) for example in self.examples])

    def noised(self, vector):
        def hooks(clean, twin):
            value = self.read(vector, twin)
            return vector.edited(lambda _: value)

        return self.scores(hooks)

    def attribution(self, vector):
        """(clean − twin value) · the score's gradient in the clean run."""
        found = []
        for example in self.examples:
            step = torch.zeros((), requires_grad=True)

            def hooks(clean, twin, step=step):
                change = self.read(vector, clean) - self.read(vector, twin)
                return vector.edited(lambda value: value + step * change)

            found.append(torch.autograd.grad(self._score(example, hooks), step)[0].item())
        return np.array(found)

    def _score(self, example, hooks):
        def log_probability(answer):
            clean, twin = (torch.tensor([text.tokens + answer[:-1]]) for text in (example.clean, example.twin))
            with hooks(clean, twin):
                steps = self.model(clean).logits[0, -len(answer) :].double().log_softmax(-1)
            return steps[range(len(answer)), list(answer)].sum()

        right, wrong = (
            torch.stack(list(map(log_probability, answers))).logsumexp(0)
            for answers in (example.answers, example.wrong_answers)
        )
        return right - wrong


class WithPixels:
    """A decoder of images that takes an experiment's tokens. The processor and the tower run anew in every pass."""

    def __init__(self, model, processor, examples, rows, **options):
        self.own, self.config, self.get_decoder = model, model.config, model.get_decoder
        self._processor, self._options = processor, options
        self._images = {
            min(text.tokens): row[column]
            for example, row in zip(examples, rows, strict=True)
            for text, column in ((example.clean, "image"), (example.twin, "corrupt_image"))
        }

    def inputs(self, tokens):
        image, processor = self._images[int(tokens.min())], self._processor
        made = processor(images=[image], text=[processor.image_token], return_tensors="pt", **self._options)
        ids = tokens.masked_fill(tokens < 0, self.config.image_token_id)
        types = {name: (tokens < 0).long() for name in made if name.endswith("token_type_ids")}
        return {**made, **types, "input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def __call__(self, tokens):
        return self.own(**self.inputs(tokens), use_cache=False)
