"""Reads what the flags name. This needs no model, so mistakes are reported at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..circuits.attribution_graphs import GraphFlags
from ..circuits.circuit import NO_CIRCUIT, Circuit
from ..circuits.dictionaries import files_of
from ..circuits.directions import from_vector_flags, vector_files
from ..circuits.files import find_circuit, from_heads_flag, named_circuit, published_file
from ..circuits.pinned_graph import PinnedGraph
from ..errors import InputError
from ..files.array_files import ARRAY_SUFFIXES
from ..files.documents import field_name
from ..files.tables import Columns, is_json
from ..files.text import check_writable, is_among, make_folder, sha256_of
from ..levels import level_for
from ..levels.features import dictionary_sources
from ..models.hub import base_of
from ..prompts.order import in_seeded_order
from ..prompts.pairs import Pair, Score
from ..prompts.reading.columns import columns_of
from ..prompts.reading.files import pairs_of, read_pairs, rows_in
from ..prompts.reading.forms import Form, form_of, two_sets
from ..prompts.reading.images import IMAGE_COLUMNS, IMAGE_SUFFIXES, check_pictures, image_files
from ..prompts.reading.in_memory import as_json, rows_in_memory
from ..prompts.scores import ScoreFunction
from ..settings import MAX_PROMPTS, Settings
from ..tasks import TASKS, find_task
from ..tasks.task import Task

if TYPE_CHECKING:
    from ..models.model import Model

DEFAULT_TASK = "ioi"
OWN_PROMPTS = "prompts"  # the name of prompts that come from no file
_NO_IMAGES = "--processor-option is for images, and the prompts have none. Add the column image, or leave it out."
# What transformers reads of a folder, in which a user may also keep results.
_MODEL_FILES = (
    *("*config.json", "*.safetensors*", "tokenizer*", "*.model", "*.jinja"),
    *("vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "chat_template.json"),
)


@dataclass(frozen=True)
class InMemory:
    """What is handed in as an object, in place of the flag that would name it."""

    model: "Model | None" = None
    circuit: Circuit | None = None
    prompts: Sequence[Mapping[Any, Any]] | None = None
    contrast: Sequence[Mapping[Any, Any]] | None = None
    score: ScoreFunction | None = None
    script: bool = False  # whether the metric or protocol is an object of the caller's
    tasks: Mapping[str, Task] = field(default_factory=dict)  # by the file that each stands for
    models: Mapping[str, "Model | str"] = field(default_factory=dict)  # of a study of several, by their labels
    commits: Mapping[str, str] = field(default_factory=dict)  # at which a repeated study loads them


NOTHING_IN_MEMORY = InMemory()


@dataclass(frozen=True)
class PromptSpec:
    """Which prompts are meant, before there is a tokenizer: a task's, the user's, or the user's with a task's score."""

    name: str
    task: Task | None
    pairs: tuple[Pair, ...] | None = None
    own_score: ScoreFunction | None = None
    n_rows: int | None = None  # of the user's, before --n-prompts took the first
    chosen_score: Score | None = None  # by the answers that prompts without twins have, if no score was named
    graph: PinnedGraph | None = None  # if they are the one prompt of this attribution graph
    is_further: bool = False  # whether a metric turns to them, as to a control. A task may then have too few prompts
    implied: Mapping[str, Any] = field(default_factory=dict)  # flags, by the form of the user's rows

    @classmethod
    def of(cls, task: Task) -> "PromptSpec":
        return cls(task.name, task)

    def score(self, settings: Settings) -> Score:
        """It decides which answers the prompts need. A score of the user's own needs none, as KL does."""
        usual = self.chosen_score or (self.task.score if self.task else Score.LOGIT_DIFF)
        return Score.KL if self.own_score else Score(settings.score or usual)


@dataclass(frozen=True)
class Inputs:
    """All that the flags name or the caller hands in."""

    specs: tuple[PromptSpec, ...]
    circuit: Circuit | None  # None leaves it to each task, or to discovery
    in_memory: InMemory = NOTHING_IN_MEMORY
    files_sha256: Mapping[str, str] = field(default_factory=dict)  # when they were read
    prompt_rows: Sequence[Mapping[str, Any]] = ()  # the prompts in memory, as a result stores them
    contrast_rows: Sequence[Mapping[str, Any]] = ()
    control_images: Sequence[str] = ()  # the files that the prompts of single metrics name


def read_controls(names: Sequence[str], settings: Settings, every_column: bool = False) -> list[PromptSpec]:
    def control(name: str) -> PromptSpec:
        if Path(name).suffix.lower() in ("", ".yaml", ".yml"):
            return replace(PromptSpec.of(find_task(name)), is_further=True)
        score = PromptSpec(name, None).score(settings)
        pairs = read_pairs(
            Path(name),
            score=score,
            columns=settings.columns,
            encoding=settings.encoding,
            every_column=every_column,
            needs_twins=not settings.twins,
        )
        if len(pairs) > MAX_PROMPTS:
            pairs = in_seeded_order(pairs, settings.seed, lambda pair: replace(pair, where=""))[:MAX_PROMPTS]
        check_pictures(pairs)
        return PromptSpec(name, None, tuple(pairs))

    return list(map(control, names))


def check_options(settings: Settings) -> list[PromptSpec]:
    """Check the paths that single metrics will write, and return the prompts that they will read."""
    controls = read_controls(settings.further("prompts"), settings)
    for flag, path in settings.outputs("output_file").items():
        check_writable(path, flag)
        if is_input(path, settings):
            raise InputError(f"{flag} {path} would overwrite a file that this command reads. Choose another name.")
    for flag, path in settings.outputs("output_folder").items():
        make_folder(path, flag)
    return controls


def is_input(path: Path, settings: Settings) -> bool:
    """Say whether a run with these settings reads this file."""
    if not path.is_file():
        return False
    model = Path(settings.model)
    folders = [model, Path(base[0])] if (base := base_of(model)) else [model]
    folders += map(Path, settings.further("models"))
    files: list[str | Path] = [
        *settings.files,
        *(published_file(field_name(name)) for name in (*settings.files, DEFAULT_TASK)),
        *(file for folder in folders for pattern in _MODEL_FILES for file in folder.glob(pattern)),
    ]
    # A circuit can be slow to read, so it is asked for its dictionaries only where this file could be one's.
    if is_among(path, files_of(str(path.resolve().parent))):
        for circuit in (read_circuit(settings), *_circuits_of_options(settings)):
            files += (file for source in dictionary_sources(settings, circuit).values() for file in files_of(source))
    if path.suffix.lower() in ARRAY_SUFFIXES and not is_among(path, files):
        files += vector_files(read_circuit(settings))
    if path.suffix.lower() in IMAGE_SUFFIXES:
        files += _images_named(settings)
    return is_among(path, files)


def _images_named(settings: Settings) -> Iterator[str]:
    wanted = columns_of(settings.columns, every=False)
    for name in filter(None, (settings.prompts, settings.contrast, *settings.further("prompts"))):
        with suppress(InputError):
            cells = (
                row.get(column) for _, row in rows_in(Path(name), wanted, settings.encoding) for column in IMAGE_COLUMNS
            )
            yield from (cell.file for cell in cells if cell)


def _circuits_of_options(settings: Settings) -> Iterator[Circuit]:
    for name in (name for option in settings.options for name in option.files):
        with suppress(InputError):
            yield named_circuit(name, settings.top_edges)


def read_inputs(settings: Settings, in_memory: InMemory = NOTHING_IN_MEMORY) -> Inputs:
    controls = check_options(settings)
    circuit = read_circuit(settings, in_memory.circuit)
    tasks = list(dict.fromkeys(in_memory.tasks.get(name) or find_task(name) for name in dict.fromkeys(settings.tasks)))
    if len({task.name for task in tasks}) < len(tasks):
        raise InputError("Two of the --tasks have the same name. Set `name:` in a task file.")
    if settings.prompts is None and in_memory.prompts is None:
        if settings.contrast or in_memory.contrast:
            raise InputError("--contrast is the second of two sets of prompts. Give the first as --prompts.")
        specs = _of_tasks(tasks, circuit, settings, in_memory)
    else:
        specs = (_of_own_prompts(tasks, settings, in_memory),)
    wanted = columns_of(settings.columns, every=True, variable=settings.variable)
    rows, contrast = (
        as_json((own or ())[: settings.n_prompts], wanted) for own in (in_memory.prompts, in_memory.contrast)
    )
    sources = dictionary_sources(settings, circuit)
    level_for(circuit or NO_CIRCUIT, settings.level_asked).check_flags(settings, circuit)
    images, control_images = (
        image_files(pair for spec in own for pair in spec.pairs or ()) for own in (specs, controls)
    )
    files = [
        *settings.files,
        *vector_files(circuit),
        *(file for source in sources.values() for file in files_of(source)),
        *images,
        *control_images,
    ]
    return Inputs(specs, circuit, in_memory, sha256_of(files), rows, contrast, control_images)


def with_flags_in_it(circuit: Circuit, settings: Settings) -> Circuit:
    """Return the claim that these flags make of it, so that its file needs none of them."""
    circuit = replace(
        circuit,
        level=circuit.level if settings.level_asked == "auto" else settings.level_asked,
        dictionaries=tuple(dictionary_sources(settings, circuit).items()),
        errors=settings.errors or circuit.errors,
    )
    return at_positions_asked(circuit, settings)


def at_positions_asked(circuit: Circuit, settings: Settings) -> Circuit:
    """The flag overrides the circuit's file."""
    if settings.positions is None:
        return circuit
    return circuit.everywhere() if settings.positions == "all" else circuit.as_declared()


def read_circuit(settings: Settings, circuit: Circuit | None = None) -> Circuit | None:
    """Return the circuit that the flags name, or else the one that is given."""
    if settings.heads is not None:
        circuit = from_heads_flag(settings.heads)
    elif settings.vector is not None:
        circuit = from_vector_flags(settings.vector, settings.site, settings.at, settings.vector_key)
    elif settings.circuit is not None and not settings.discovers:
        names = list(dictionary_sources(settings, None))
        flags = GraphFlags(settings.pins, names[0] if len(names) == 1 else None)
        circuit = find_circuit(settings.circuit, settings.top_edges, flags)
    if settings.top_edges and not (circuit and circuit.scores):
        raise InputError("--top-edges needs a --circuit file in which the edges have scores.")
    return circuit


def _of_tasks(
    tasks: Sequence[Task], circuit: Circuit | None, settings: Settings, in_memory: InMemory
) -> tuple[PromptSpec, ...]:
    if settings.columns and not settings.further("prompts"):
        raise InputError("--columns names columns of a file of prompts. Give that file as --prompts.")
    if settings.processor_option and not settings.further("prompts"):
        raise InputError(_NO_IMAGES)
    if settings.twins and not settings.further("prompts"):
        raise InputError("--twins is for your own prompts, since a task makes its own twins. Give --prompts.")
    if not tasks and circuit and circuit.pinned_graph and not circuit.task:
        return (_of_graph(circuit.name, circuit.pinned_graph, settings, in_memory),)
    default = circuit.task if circuit and circuit.task else DEFAULT_TASK
    if not tasks and default not in TASKS:
        raise InputError(
            f"The circuit is for the task '{default}', which is not built in. Give --tasks FILE or --prompts."
        )
    specs = {task: PromptSpec(task.name, task, own_score=in_memory.score) for task in tasks or [TASKS[default]]}
    for task, spec in specs.items():
        if not task.has_wrong_answers and spec.score(settings).is_contrast:
            raise InputError(
                f"The task {task.name} has no wrong_answer. Add one, or use --score logprob or --score kl."
            )
    return tuple(specs.values())


def _of_graph(name: str, graph: PinnedGraph, settings: Settings, in_memory: InMemory) -> PromptSpec:
    if graph.prompt is None:
        raise InputError("A share URL has no prompt. Give --tasks or --prompts, or the graph's file with --pins URL.")
    if settings.score or in_memory.score or settings.chat:
        raise InputError("A graph's own prompt is run as it stands, and scored by --answer and --wrong-answer alone.")
    return PromptSpec(name, None, graph=graph)


def _of_own_prompts(tasks: Sequence[Task], settings: Settings, in_memory: InMemory) -> PromptSpec:
    if len(tasks) > 1:
        raise InputError("--prompts goes with at most one task, whose score and circuit it takes. Name one.")
    task, path = tasks[0] if tasks else None, Path(settings.prompts or OWN_PROMPTS)
    spec = PromptSpec(task.name if task else path.stem, task, own_score=in_memory.score)
    wanted = columns_of(settings.columns, every=True, variable=settings.variable)
    form, records, n_rows = _form_of(settings, in_memory, wanted, task is not None)
    from_label, score = task.answers_for_label if task else None, spec.score(settings)
    is_open = (bool(form.twins) or form.may_lack_answers) and not (settings.score or task or in_memory.score)
    if is_open:
        score = Score.KL  # which needs no answers, so that the file's own can choose the score
    elif form.twins == "shuffle" and score.is_contrast:
        score = Score.PROB  # a twin's answers can serve as the wrong ones
    is_table = in_memory.prompts is None and not is_json(path)
    pairs = pairs_of(form.rows, wanted, score, from_label, not form.twins, is_table)
    pairs = [replace(pair, cells=records.get(pair.where, pair.cells)) for pair in pairs][: settings.n_prompts]
    if form.twins:
        pairs = list(map(_without_twin, pairs))
    if is_open:
        spec = replace(spec, chosen_score=_score_for(pairs, form.twins in ("shuffle", None)))
    if len(pairs) > MAX_PROMPTS:
        raise InputError(f"{path} has {len(pairs):,} prompts; the limit is {MAX_PROMPTS:,}. Give --n-prompts.")
    check_pictures(pairs)
    if settings.processor_option and not pairs[0].pictures:
        raise InputError(_NO_IMAGES)
    implied = {name: own for name in ("twins", "variable") if (own := getattr(form, name)) != getattr(settings, name)}
    return replace(spec, pairs=tuple(pairs), n_rows=n_rows, implied=implied)


def _form_of(
    settings: Settings, in_memory: InMemory, wanted: Columns, has_task: bool
) -> tuple[Form, dict[str, Mapping[Any, Any]], int]:
    """Also return the records that were handed in, by their rows' places, and the number of all rows."""
    sets, records = [], dict[str, Mapping[Any, Any]]()
    for name in ("prompts", "contrast"):
        if (given := getattr(in_memory, name)) is not None:
            sets.append(rows_in_memory(given, wanted, name))
            records |= {where: record for (where, _), record in zip(sets[-1], given, strict=True)}
        elif file := getattr(settings, name):
            sets.append(rows_in(Path(file), wanted, settings.encoding))
    if len(sets) == 1:
        return form_of(sets[0], settings.twins, settings.variable, has_task), records, len(sets[0])
    # --n-prompts takes as many of each as it can.
    count = (count := settings.n_prompts) and max(-(-count // 2), count - len(sets[1]))
    return two_sets(sets[0][:count], sets[1], settings.twins, settings.variable), records, sum(map(len, sets))


def _without_twin(pair: Pair) -> Pair:
    messages = pair.messages and (pair.messages[0], pair.messages[0])
    pair = replace(pair, pictures=pair.pictures[:1] * 2, second_texts=pair.second_texts[:1] * 2)
    return replace(pair, twin=pair.clean, twin_positions={}, messages=messages, has_twin=False)


def _score_for(pairs: Sequence[Pair], is_shuffled: bool) -> Score:
    if not any(pair.answers for pair in pairs):
        return Score.KL if is_shuffled else Score.LOSS
    for pair in (pair for pair in pairs if not pair.answers):
        raise InputError(f"{pair.where}: answer is missing, and other rows have one. Fill it in or remove the row.")
    if is_shuffled or not any(pair.wrong_answers for pair in pairs):
        return Score.LOGIT_DIFF if is_shuffled else Score.PROB
    for pair in (pair for pair in pairs if not pair.wrong_answers):
        raise InputError(f"{pair.where}: wrong_answer is missing, and others have one. Fill it in or remove the row.")
    return Score.LOGIT_DIFF
