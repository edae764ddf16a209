"""Says which attention of a claim is to be blocked, and which other keys could be blocked instead."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.options import Option
from ..prompts.pairs import END, START, UNLABELLED
from ..prompts.positions import shared_labels
from ..runs import Run
from ..stats.estimates import Estimate, prepare
from ..units.graph import Node
from ..units.sites import label_name


class Route(NamedTuple):
    """Attention from the tokens of one label to those of another."""

    query: str
    key: str

    def __str__(self) -> str:
        return f"from {self.query} to {self.key}"


class Block(NamedTuple):
    """Some heads, and the attention that they lose."""

    role: str
    heads: Sequence[Node]
    routes: Sequence[Route]


def claimed_blocks(experiment: Experiment, query: str | None, key: str | None) -> list[Block]:
    """A key holds for all of the claim's heads. With none, each role is blocked from what it is said to attend to."""
    blocks, claimed = [], set(experiment.units)
    for role in experiment.circuit.roles:
        heads = [head for head in role.heads if head in claimed]
        keys = [label_name(key)] if key else role.attends_to
        queries = role.positions if role.positions and not (query or key) else [query_of(experiment, query)]
        if heads and keys:
            experiment.graph.require_attention(heads)
            blocks.append(Block(role.name, heads, [Route(own, other) for own in queries for other in keys]))
    if not blocks and key:
        raise NotApplicable("Only heads can be kept from attending, and the claim has none. Give --heads.")
    if not blocks:
        raise NotApplicable(
            f"The claim does not say what its heads attend to. Give --key, or give its roles `attends_to`. "
            f"{_labels_of(experiment)}"
        )
    for route in dict.fromkeys(route for block in blocks for route in block.routes):
        if reason := why_not(experiment, route):
            raise NotApplicable(reason)
    return blocks


def query_of(experiment: Experiment, given: str | None) -> str:
    return label_name(given) if given else experiment.prompts.scored_at


def blocked(experiment: Experiment, blocks: Iterable[Block]) -> Run:
    run = experiment.clean
    for block in blocks:
        for query, key in block.routes:
            run = run.block(block.heads, query=query, key=_whole(experiment, key))
    return run


def lost(experiment: Experiment, blocks: Iterable[Block]) -> Estimate:
    """Return the share of the gap that is lost."""
    return (experiment.clean - blocked(experiment, blocks)).share_of(experiment.gap)


def in_words(blocks: Iterable[Block]) -> str:
    routes = {route for block in blocks for route in block.routes}
    return str(routes.pop()) if len(routes) == 1 else "from each role's position to what it attends to"


def attention_paid(experiment: Experiment, blocks: Sequence[Block]) -> dict[Node, Estimate]:
    """Return each head's attention to its keys before the block, as a mean over its queries."""
    from ..engine.readings.nodes import attention

    def of_head(block: Block, head: Node) -> Estimate:
        own, column = list(map(routes.index, block.routes)), experiment.graph.heads.index(head)
        n_queries = len({route.query for route in block.routes})
        return weights.map(lambda values: values[:, own, column].sum(1) / n_queries).mean()

    routes = list(dict.fromkeys(route for block in blocks for route in block.routes))
    weights = experiment.selection.read(attention, tuple((query, _whole(experiment, key)) for query, key in routes))
    return {head: of_head(block, head) for block in blocks for head in block.heads}


# The keys that could be blocked


def keys_for(experiment: Experiment, queries: Sequence[str]) -> list[str]:
    """List the prompts' labels in the order of the text, `unlabelled` and the queries, each set of tokens once."""
    labels = [label for label in shared_labels(experiment.examples) if label != START]
    labels.sort(key=lambda label: sum(min(own, default=0) for own in _key_tokens(experiment, label)))
    named: dict[tuple[frozenset[int], ...], str] = {}
    for label in (*labels, UNLABELLED, *queries):
        named.setdefault(tuple(_key_tokens(experiment, label)), label)
    return list(named.values())


def with_other_keys(experiment: Experiment, blocks: Sequence[Block]) -> dict[str, list[Block]]:
    """Return for each other key the same heads and queries, blocked from that key instead."""

    def moved(block: Block, key: str) -> Block:
        queries = dict.fromkeys(route.query for route in block.routes)
        is_own = any(_overlap(experiment, key, route.key) for route in block.routes)
        routes = [] if is_own else [Route(query, key) for query in queries]
        return block._replace(routes=[route for route in routes if not why_not(experiment, route)])

    keys = keys_for(experiment, [route.query for block in blocks for route in block.routes])
    others = {key: [other for block in blocks if (other := moved(block, key)).routes] for key in keys}
    return {key: own for key, own in others.items() if own}


def why_not(experiment: Experiment, route: Route) -> str | None:
    """Say why this attention cannot be blocked, as far as the prompts show."""
    for label in experiment.missing_labels(route):
        return f"Not every prompt has the position '{label}'. {_labels_of(experiment)}"
    if not all(example.clean.tokens_at(route.query) for example in experiment.examples):
        return f"In some prompts, {route.query} has no token. Choose another query."
    if not any(_is_seen(experiment, route)):
        return (
            f"In no prompt does {route.query} see a token of {route.key}, so there is no attention to block. "
            "Choose a key that has tokens before the query."
        )
    return None


def refused(estimates: Mapping[str, Sequence[Estimate]]) -> dict[str, str]:
    """Run each key's blocks, and return a warning for each key whose blocks cannot be made.

    Only a run shows that a token has nothing left to attend to, since that hangs on each layer's mask.
    """
    with suppress(NotApplicable):
        prepare(estimate for own in estimates.values() for estimate in own)
        return {}
    found = {}
    for key, own in estimates.items():
        try:
            prepare(own)
        except NotApplicable as reason:
            found[key] = f"The key {key} is left out. {reason}"
    return found


def doubts(experiment: Experiment, routes: Iterable[Route]) -> Iterator[str]:
    """Yield what a reader must know about these blocks."""
    count = len(experiment.examples)
    for route in dict.fromkeys(routes):
        if unseen := _is_seen(experiment, route).count(False):
            yield f"In {unseen} of the {count} prompts {route.query} sees no token of {route.key}, so none is blocked."
        if route.key not in (START, route.query) and any(0 in own for own in _key_tokens(experiment, route.key)):
            yield (
                f"The key {route.key} holds the first token, where heads rest when they have nothing to do. Blocking "
                "it turns them to other tokens, which can do harm by itself."
            )


def _is_seen(experiment: Experiment, route: Route) -> list[bool]:
    both = zip(experiment.examples, _key_tokens(experiment, route.key), strict=True)
    return [
        bool(keys) and experiment.model.first_felt(min(keys)) <= (example.clean.position(route.query) or 0)
        for example, keys in both
    ]


def _overlap(experiment: Experiment, one: str, other: str) -> bool:
    return any(map(frozenset.intersection, _key_tokens(experiment, one), _key_tokens(experiment, other)))


def _key_tokens(experiment: Experiment, key: str) -> list[frozenset[int]]:
    whole = _whole(experiment, key)
    return [frozenset(example.clean.tokens_at(whole) or ()) for example in experiment.examples]


def _whole(experiment: Experiment, key: str) -> str:
    """A key means all tokens of its word, and only the prompt's own: an answer's tokens go on seeing each other."""
    return f"{END}.first" if key == END else experiment.examples[0].clean.whole_of(key)


def _labels_of(experiment: Experiment) -> str:
    labels = dict.fromkeys([*shared_labels(experiment.examples), UNLABELLED, START, experiment.prompts.scored_at])
    return f"The prompts have {', '.join(labels)}, and a column position:LABEL adds another."


def _fits_prompts(label: str, experiment: Experiment) -> None:
    if experiment.missing_labels([label_name(label)]):
        raise ValueError(f"not every prompt has the position '{label}'. {_labels_of(experiment)}")


KEY = Option("Block the heads' attention to all tokens of this label, such as subject.", fits=_fits_prompts)
QUERY = Option("The position whose attention is blocked. [default: where the answer is predicted]", fits=_fits_prompts)
Key = Annotated[str | None, KEY]
Query = Annotated[str | None, QUERY]
