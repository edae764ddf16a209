"""Reads the attribution graphs of circuit-tracer and Neuronpedia, from a file or from a share URL, as claims."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from ..errors import InputError
from ..files.documents import parse_json
from .circuit import OUTPUT, Circuit, Pathway
from .pinned_graph import Pin, PinnedGraph, Prediction

DEFAULT_DICTIONARY = "transcoder"
MOST_PINS = 1000
_WITHOUT_PINS = 20  # so many features are taken
_ID = re.compile(r"(\d{1,4})_(\d{1,9})_(\d{1,6})")
_ON_HUB = re.compile(r"([\w-][\w.-]*/[\w.-]+)(?://?([\w./-]+))?(@[\w./-]+)?")
_GEMMA_SCOPE = "mwhanna/gemma-scope-transcoders"
_SHORT_NAMES = {"gemma": _GEMMA_SCOPE, "llama": "mntss/transcoder-Llama-3.2-1B"}  # circuit-tracer's
_SOURCE_SETS = {("gemma-2-2b", "gemmascope-transcoder-16k"): _GEMMA_SCOPE}  # Neuronpedia's, for each of its models

Model = TypeVar("Model", bound=BaseModel)


class GraphFlags(NamedTuple):
    """What the flags add to a graph's file."""

    pins: str | None = None  # a share URL
    dictionary: str | None = None  # the user's name for the transcoders


NO_GRAPH_FLAGS = GraphFlags()


class _Lenient(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Node(_Lenient):
    node_id: str
    feature_type: str
    clerp: str | None = None
    influence: FiniteFloat | None = None
    activation: FiniteFloat | None = None
    is_target_logit: bool = False

    @property
    def is_feature(self) -> bool:
        return "transcoder" in self.feature_type


class _Link(_Lenient):
    source: str
    target: str
    weight: FiniteFloat


class _Info(_Lenient):
    transcoder_set: str | None = None
    neuronpedia_source_set: str | None = None
    neuronpedia_link: str | None = None


class _Metadata(_Lenient):
    scan: str
    prompt: str
    prompt_tokens: list[str]
    info: _Info | None = None


class _Selection(_Lenient):
    pinned: list[str] = Field([], alias="pinnedIds")
    supernodes: list[list[str]] = []  # each is a label, and then ids

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys([*(one for group in self.supernodes for one in group[1:]), *self.pinned]))


class _File(_Lenient):
    metadata: _Metadata
    nodes: list[_Node]
    links: list[_Link]
    selection: _Selection = Field(default_factory=lambda: _Selection.model_validate({}), alias="qParams")


def is_url(text: str) -> bool:
    return bool(re.match(r"(?i)\s*https?://|[^?]*\?.*\bpinnedIds=", text))


def is_graph(document: Any) -> bool:
    return isinstance(document, dict) and {"metadata", "nodes", "links"} <= document.keys()


def claim_of_url(url: str, flags: GraphFlags) -> Circuit:
    """The URL is only parsed. It has no prompt and no links, and a logit's id is like a feature's."""
    selection, query = _selection_in(url, "--circuit"), _query(url)
    ids = [one for one in selection.ids if not one.startswith("E_")]
    pins = _pins(ids, selection.supernodes, {}, "--circuit")
    model = re.search(r"/([^/?]+)/graph\b", url)
    made_for = " with ".join([model[1] if model else "a model that its URL does not name", *query.get("sourceSet", ())])
    graph = PinnedGraph(made_for=made_for, dictionary=flags.dictionary or DEFAULT_DICTIONARY, pins=pins)
    return _claim(query.get("slug", ["graph"])[0], graph, [], None)


def claim_of_graph(document: Any, where: str, name: str, flags: GraphFlags) -> Circuit:
    file = _validated(_File, document, where)
    about, info = file.metadata, file.metadata.info or _Info()
    features = {node.node_id: node for node in file.nodes if node.is_feature}
    selection, caveats = _selection_of(file, features, flags.pins, where)
    if absent := set(selection.ids).difference(node.node_id for node in file.nodes):
        raise InputError(f"{where} has no node {min(absent)}. The pins are of another graph, or of one pruned less.")
    errors = {node.node_id for node in file.nodes if "error" in node.feature_type}.intersection(selection.ids)
    if pinned_errors := sorted(errors - features.keys()):
        caveats.append(f"The pinned errors {' '.join(pinned_errors)} were not tested: only features are.")
    if shared := sorted(errors & features.keys()):
        caveats.append(f"The id {shared[0]} is both a feature's and an error's. The feature has the links of both.")
    pins = _pins([one for one in selection.ids if one in features], selection.supernodes, features, where)
    if any(pin.position >= len(about.prompt_tokens) for pin in pins):
        raise InputError(f"{where} has a feature beyond the {len(about.prompt_tokens)} tokens of its prompt.")
    top = next((node.node_id for node in file.nodes if node.is_target_logit and _ID.fullmatch(node.node_id)), None)
    links = [link for link in file.links if link.source in features and (link.target in features or link.target == top)]
    transcoders = info.transcoder_set or (about.scan if "/" in about.scan else None)
    graph = PinnedGraph(
        made_for=" with ".join(dict.fromkeys(filter(None, (about.scan, transcoders or info.neuronpedia_source_set)))),
        dictionary=flags.dictionary or DEFAULT_DICTIONARY,
        pins=pins,
        prompt=about.prompt,
        tokens=tuple(about.prompt_tokens),
        answer=_parts(top, where)[1] if top else None,
        predictions=tuple(_predictions(pins, features, links, top, where)),
    )
    role_of = {str(pin): pin.role for pin in pins} | {top: OUTPUT}
    joined = ((role_of.get(link.source), role_of.get(link.target)) for link in links if link.weight)
    pathways = [Pathway(*ends) for ends in sorted({(a, b) for a, b in joined if a and b and a != b})]
    place = _SHORT_NAMES.get(transcoders or "", transcoders)
    place = place or _SOURCE_SETS.get((about.scan, info.neuronpedia_source_set or ""))
    return replace(_claim(name, graph, pathways, place), caveats=tuple(caveats))


def _claim(name: str, graph: PinnedGraph, pathways: Sequence[Pathway], transcoders: str | None) -> Circuit:
    """Only a name on the hub is taken from a graph, which may come from anyone and must not point at a folder."""
    on_hub = _ON_HUB.fullmatch(transcoders or "")
    dictionaries = ((graph.dictionary, f"{on_hub[1]}{on_hub[3] or ''}:{on_hub[2] or ''}"),) if on_hub else ()
    source = f"An attribution graph of {graph.made_for}"
    return Circuit(name, (), tuple(pathways), source=source, level="features", dictionaries=dictionaries).pinning(graph)


# Which nodes are claimed


def _selection_of(
    file: _File, features: Mapping[str, _Node], url: str | None, where: str
) -> tuple[_Selection, list[str]]:
    link = (file.metadata.info or _Info()).neuronpedia_link or ""
    if url:
        return _selection_in(url, "--pins"), []
    if file.selection.ids:
        return file.selection, []
    if _query(link).get("pinnedIds"):
        return _selection_in(link, where), []
    # Influence is cumulative, so the lowest is the strongest.
    ranked = sorted((node.influence, one) for one, node in features.items() if node.influence is not None)
    groups: dict[int, list[str]] = defaultdict(list)
    for _, one in ranked[:_WITHOUT_PINS]:
        groups[_parts(one, where)[2]].append(one)
    tokens = dict(enumerate(file.metadata.prompt_tokens))
    supernodes = [[f"at token {at}, {tokens.get(at, '').strip()}", *ids] for at, ids in sorted(groups.items())]
    caveat = (
        f"The graph has no pins, so the claim is its {len(ranked[:_WITHOUT_PINS])} most influential features, grouped "
        "by their tokens. Give its share URL as --pins to test your own."
    )
    return _Selection.model_validate({"supernodes": supernodes}), [caveat]


def _query(url: str) -> dict[str, list[str]]:
    try:
        return parse_qs(urlsplit(url.strip()).query)
    except ValueError as error:
        raise InputError(f"The graph's URL cannot be read: {error}.") from error


def _selection_in(url: str, where: str) -> _Selection:
    query = _query(url)
    pinned = [one.strip() for text in query.get("pinnedIds", ()) for one in text.split(",") if one.strip()]
    supernodes = parse_json(query.get("supernodes", ["[]"])[0], f"{where}: the URL's supernodes")
    if not (selection := _validated(_Selection, {"pinnedIds": pinned, "supernodes": supernodes}, where)).ids:
        raise InputError(f"{where}: the URL has no pinnedIds, and is never fetched. Quote all of it in a shell.")
    return selection


def _pins(
    ids: Sequence[str], supernodes: Iterable[Sequence[str]], features: Mapping[str, _Node], where: str
) -> tuple[Pin, ...]:
    """A supernode is a role, and so is each pin outside all of them. Labels that repeat are numbered."""
    if not 0 < len(ids) <= MOST_PINS:
        raise InputError(f"{where} pins {len(ids):,} features. Pin from 1 to {MOST_PINS:,}.")
    alone = ([(features[one].clerp if one in features else None) or one, one] for one in ids)
    pins, left, taken = [], set(ids), {OUTPUT}
    for label, *members in (*filter(None, supernodes), *alone):
        if not (own := [one for one in dict.fromkeys(members) if one in left]):
            continue
        label = label.strip() or own[0]
        role = next(
            name for n in range(1, len(taken) + 2) if (name := f"{label} ({n})" if n > 1 else label) not in taken
        )
        taken, left = taken | {role}, left.difference(own)
        for one in own:
            layer, number, position = _parts(one, where)
            activation = features[one].activation if one in features else None
            pins.append(Pin(role=role, layer=layer, number=number, position=position, activation=activation))
    return tuple(pins)


def _parts(node_id: str, where: str) -> tuple[int, int, int]:
    if not (match := _ID.fullmatch(node_id)):
        raise InputError(f"{where}: the id '{node_id[:40]}' is not of the form LAYER_INDEX_POSITION.")
    return int(match[1]), int(match[2]), int(match[3])


# What the links predict


def _predictions(
    pins: Sequence[Pin], features: Mapping[str, _Node], links: Iterable[_Link], top: str | None, where: str
) -> Iterator[Prediction]:
    """Follow each role's ablation along the links, through all features of the graph, of which none falls below 0.

    A link's weight is what its source adds to its target's input, so it shrinks in proportion with its source.
    """
    sizes = {one: node.activation for one, node in features.items() if node.activation and node.activation > 0}
    if top is None or any(str(pin) not in sizes for pin in pins):
        return
    outgoing, roles = defaultdict(list), defaultdict(list)
    for link in links:
        outgoing[link.source].append(link)
    for pin in pins:
        roles[pin.role].append(pin)
    in_order = sorted(sizes, key=lambda one: _parts(one, where))
    for sender, own in roles.items():
        changes = defaultdict(float, {str(pin): -float("inf") for pin in own})
        for one in filter(changes.__contains__, in_order):
            changes[one] = max(changes[one], -sizes[one])
            for link in outgoing[one]:
                changes[link.target] += link.weight * changes[one] / sizes[one]
        for receiver, theirs in roles.items():
            if receiver != sender and any(a.layer < b.layer and a.position <= b.position for a in own for b in theirs):
                change = sum(changes[str(pin)] for pin in theirs) / sum(sizes[str(pin)] for pin in theirs)
                yield Prediction(sender=sender, receiver=receiver, change=change)
        yield Prediction(sender=sender, receiver=OUTPUT, change=changes[top])


def _validated(schema: type[Model], data: Any, where: str) -> Model:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(
            f"{where} is not an attribution graph that can be read ({place}: {problem['msg']})."
        ) from error
