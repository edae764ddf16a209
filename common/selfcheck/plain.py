"""Patches and gradients by PyTorch's hooks on a Hugging Face model. As the reference, it imports no code of ours."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

Edit = Callable[[Tensor], Tensor]

# As Hugging Face names a layer's modules.
_MIXER_OUTPUT = r"(o_proj|out_proj|linear_out|out_lin|attn\.(c_proj|dense)|attention\.(output\.)?dense)$"
_MLP_OUTPUT = r"(down_proj|mlp\.c_proj|dense_4h_to_h|fc2|fc_out|w2|lin2|output_linear|^output\.dense)$"
_ROWS_AT_ONCE = 4096


class NotFound(Exception):
    """Plain hooks cannot tell which of the model's modules is meant."""

    def __str__(self) -> str:
        return f"Plain hooks cannot find {self.args[0]} by the names that they know."


class Vector:
    """A module's input or output, or some of its columns."""

    def __init__(self, module: Any, is_input: bool, columns: slice = slice(None)) -> None:
        self.module, self.is_input, self.columns = module, is_input, columns

    def edited(self, edit: Edit) -> RemovableHandle:
        """The edit stays on until the end of a `with` block."""

        def changed(value: Any) -> Any:
            whole = (value[0] if isinstance(value, tuple) else value).clone()
            whole[..., self.columns] = edit(whole[..., self.columns].clone())
            return (whole, *value[1:]) if isinstance(value, tuple) else whole

        module: nn.Module = self.module
        if self.is_input:
            return module.register_forward_pre_hook(lambda _, args: changed(args))
        return module.register_forward_hook(lambda _, __, output: changed(output))


Edits = Iterable[tuple[Vector, Edit]]


class Modules:
    """Finds a model's layers, heads and MLPs by their usual names, among the modules that a text passes through."""

    def __init__(self, model: Any, tokens: Tensor) -> None:
        """The model becomes ours to change."""
        self.model, self._called = model, set[nn.Module]()
        if not getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
            with suppress(ValueError):  # as Hugging Face loads it by default. Eager attention rounds far more
                model.set_attn_implementation("sdpa")
        with ExitStack() as hooks, torch.no_grad():
            for module in model.modules():
                hooks.enter_context(module.register_forward_pre_hook(lambda own, _: self._called.add(own)))
                if isinstance(vars(module).get("chunk_size"), int):  # Mamba-2 would pad every prompt to 256 tokens
                    module.chunk_size = tokens.shape[1]
            model(tokens, use_cache=False)
        lists = (one for one in model.modules() if isinstance(one, nn.ModuleList))
        self.layers = next(one for one in lists if len(one) and self._called.issuperset(one))
        self.has_experts = any(map(self._experts, range(len(self.layers))))

    def stream(self, layer: int) -> Vector:
        return Vector(self.layers[layer], True)

    def heads(self, layer: int, counts: Collection[int]) -> Iterator[Vector]:
        """Cut what each mixer's output projection reads into so many heads. Attention comes first."""
        found = self._named(layer, _MIXER_OUTPUT)
        if len(found) != len(counts):
            raise NotFound(f"the heads of layer {layer}")
        for name, count in zip(sorted(found, key=lambda name: "att" not in name), counts, strict=True):
            size = (getattr(found[name], "in_features", None) or found[name].nx) // count
            yield from (Vector(found[name], True, slice(n * size, (n + 1) * size)) for n in range(count))

    def mlp(self, layer: int) -> list[Vector]:
        """Return the outputs that add up to a layer's MLP."""
        if not (parts := [*self._experts(layer), *self._named(layer, _MLP_OUTPUT).values()]):
            raise NotFound(f"the MLP of layer {layer}")
        return [Vector(part, False) for part in parts]

    def neurons(self, layer: int, columns: slice) -> Vector:
        if len(found := list(self._named(layer, _MLP_OUTPUT).values())) != 1:
            raise NotFound(f"the neurons of layer {layer}")
        return Vector(found[0], True, columns)

    def _experts(self, layer: int) -> list[nn.Module]:
        parts = (part for part in self.layers[layer].children() if part in self._called)
        return [part for part in parts if any(re.search("Experts|Mo[eE]$", type(m).__name__) for m in part.modules())]

    def _named(self, layer: int, pattern: str) -> dict[str, Any]:
        others = self._called.difference(*(part.modules() for part in self._experts(layer)))
        return {
            name: one for name, one in self.layers[layer].named_modules() if one in others and re.search(pattern, name)
        }


@dataclass(frozen=True)
class Plain:
    """Runs prompts of one length, which need no padding. A score is the difference of two answers' logits."""

    modules: Modules
    clean: Tensor
    twin: Tensor
    answers: Tensor  # the right and the wrong one of each prompt
    is_encoder: bool  # and so is read at its first token
    jitter: int = 0  # unless 0, it seeds a change in the last digit of the embeddings, so that all is rounded anew

    def logits(self, tokens: Tensor, edits: Edits = (), last: int = 1) -> Tensor:
        """Return those of the last few tokens, by prompt, token and output."""
        model, kept = self.modules.model, slice(1) if self.is_encoder else slice(-last, None)
        with ExitStack() as hooks:
            for vector, edit in [*[(self.modules.stream(0), self._jittered)] * bool(self.jitter), *edits]:
                hooks.enter_context(vector.edited(edit))
            if (head := model.get_output_embeddings()) is not None:
                hooks.enter_context(head.register_forward_pre_hook(lambda _, args: args[0][:, kept]))
                hooks.enter_context(head.register_forward_hook(_unrounded))
            logits: Tensor = model(tokens, use_cache=False).logits
        return logits.view(len(tokens), -1, logits.shape[-1])

    def _jittered(self, stream: Tensor) -> Tensor:
        noise = torch.randn(stream.shape, generator=torch.Generator().manual_seed(self.jitter)).to(stream.device)
        return stream + stream * (torch.finfo(self.modules.model.dtype).eps / 2 * noise)

    def score(self, edits: Edits = (), of_twin: bool = False) -> Tensor:
        logits = self.logits(self.twin if of_twin else self.clean, edits)[:, 0]
        right, wrong = wide(logits.gather(1, self.answers.to(logits.device))).unbind(1)
        return right - wrong

    def read(self, vectors: Iterable[Vector], tokens: Tensor, edits: Edits = ()) -> dict[Vector, Tensor]:
        seen: dict[Vector, Tensor] = {}
        self.logits(tokens, [*edits, *((vector, partial(seen.setdefault, vector)) for vector in vectors)])
        return seen

    def patched(
        self, vectors: Iterable[Vector], mix: Callable[[Tensor, Tensor], Tensor] = lambda twin, _: twin
    ) -> Tensor:
        """Score the prompts with each of these vectors replaced by a mix of the twin's value and its own."""
        return self.score((vector, partial(mix, value)) for vector, value in self.read(vectors, self.twin).items())

    def path_patched(
        self, senders: Iterable[Vector], others: Iterable[Vector], receivers: Collection[Vector]
    ) -> Tensor:
        """Only the receivers, or with none the logits, see the twin's senders. The other nodes are held meanwhile."""
        edits = held(self.read(senders, self.twin) | self.read(others, self.clean))
        return self.score(held(self.read(receivers, self.clean, edits)) if receivers else edits)

    def attributions(self, vectors: Collection[Vector]) -> Tensor:
        """Return (the prompt's value − the twin's) · the score's gradient, by prompt and vector."""
        twins, steps = self.read(vectors, self.twin), torch.zeros(len(vectors), len(self.clean), requires_grad=True)

        def moved(step: Tensor, twin: Tensor, own: Tensor) -> Tensor:
            return own + step.to(own.device)[:, None, None] * (own - twin).detach()

        with torch.enable_grad():
            edits = [(one, partial(moved, step, twins[one])) for one, step in zip(vectors, steps, strict=True)]
            return torch.autograd.grad(self.score(edits).sum(), steps)[0].T

    def leads(self, responses: Tensor, edits: Edits = ()) -> Tensor:
        """Return how far each token of these responses is ahead of the best other one, with no cache."""
        responses = responses.to(self.clean.device)
        logits = self.logits(torch.cat([self.clean, responses[:, :-1]], 1), edits, responses.shape[1])
        chosen = responses.to(logits.device)[..., None]
        return logits.gather(2, chosen)[..., 0] - logits.scatter(2, chosen, -torch.inf).amax(2)


def held(values: Mapping[Vector, Tensor]) -> Edits:
    return [(vector, partial(lambda value, _: value, value)) for vector, value in values.items()]


def wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _unrounded(head: Any, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    """Half precision would round a logit of 100 to halves, which would hide most effects."""
    if logits.dtype.itemsize > 2 or not head.weight.is_floating_point():
        return logits
    logits = torch.cat([wide(inputs[0]) @ wide(rows).T for rows in head.weight.split(_ROWS_AT_ONCE)], -1)
    return logits if head.bias is None else logits + head.bias
