"""Times the review, discovery and every metric, at each level and on both back ends, and prints the worst first.

uv run python benchmarks/everything/run.py [--help]

Times are CPU times on one thread, in plain passes of the Hugging Face model over the same prompts. A cell's `runs` are
the passes that a plain loop would make for it. Its `excess` is what it takes beyond the same number of runs at the
median rate of its back end, and the worst cell is the one with most. Linux only.
"""

import argparse
import gc
import json
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
import yaml

from benchmarks.everything.cells import SCRIPTS, SIZES, Cell, Claims, cells
from benchmarks.everything.timing import PlainPasses, already_loaded, from_python, in_new_process, timed_cell
from benchmarks.shared import machine
from circuit_assay.common.files.digests import cache_folder
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.models.loading import load_model

_CHEAPEST = "logit_diff"


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--model", default="EleutherAI/pythia-70m")
    add("--scripts", nargs="+", default=SCRIPTS, metavar="NAME", help="metrics, protocols, review, audit or discover")
    add("--levels", nargs="+", default=list(LEVELS), choices=LEVELS)
    add("--backends", nargs="+", default=["fast", "hooks"], choices=["fast", "hooks"])
    add("--ways", nargs="+", default=["python"], choices=["python", "command"])
    add("--sizes", nargs="+", default=["small"], choices=SIZES)
    add("--set", nargs="+", default=[], metavar="FLAG=VALUE", help="flags for every cell, such as circuit=ioi")
    add("--limit", type=float, default=16, help="the passes after which a cell is stopped; 0 is never")
    add("--rows", type=Path, help="a file that keeps the rows. A run skips the cells that it holds")
    add("--before", type=Path, help="the rows of an earlier run, to compare with")
    add("--top", type=int, default=20, help="how many cells to print for each way and size")
    add("--profile", type=int, default=0, metavar="N", help="print each cell's N costliest functions")
    return parser.parse_args()


def rows_in(file: Path | None, inputs: str) -> dict[Cell, dict[str, Any]]:
    rows = map(json.loads, file.read_text().splitlines() if file and file.exists() else ())
    return {Cell(*map(row.get, Cell._fields)): row for row in rows if row["inputs"] == inputs}


def measure(args: argparse.Namespace, todo: list[Cell], inputs: str) -> dict[Cell, dict[str, Any]]:
    torch.set_num_threads(1)  # a forked process cannot use its parent's threads
    transformers.logging.disable_progress_bar()
    given = {name: yaml.safe_load(value) for name, _, value in (one.partition("=") for one in args.set)}
    (folder := cache_folder() / "benchmarks" / Path(args.model).name).mkdir(parents=True, exist_ok=True)
    model = load_model(args.model, device="cpu")
    claims, rows = Claims(model, folder, given | {"device": "cpu"}), {}
    for size in dict.fromkeys(cell.size for cell in todo):
        with already_loaded(model):
            flags = {cell: claims.flags(cell) for cell in todo if cell.size == size}
            for level, backend in dict.fromkeys((cell.level, cell.backend) for cell in flags):
                # So that no cell pays for an import, or for what a model prepares once.
                cheapest = claims.flags(Cell(_CHEAPEST, level, backend, "python", size)) | {"n_null": 0}
                from_python(_CHEAPEST, cheapest | {"n_prompts": 8})
                if "command" in args.ways and level == args.levels[0] and size == args.sizes[0]:
                    print(f"{_CHEAPEST} on {backend}, in a new process: {in_new_process(_CHEAPEST, cheapest):.1f} s")
        plain = PlainPasses(model, SIZES[size] | given)
        gc.collect()
        gc.freeze()
        unit = plain.again()
        for cell in flags:
            found = timed_cell(cell, flags[cell], model, folder, args.limit * unit, args.profile)
            unit = plain.again()
            rows[cell] = cell._asdict() | {"inputs": inputs, "unit": unit, "unit_tokens": plain.tokens.numel()} | found
            if args.rows:
                with args.rows.open("a") as file:
                    print(json.dumps(rows[cell]), file=file)
    return rows


def table_of(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).set_index(list(Cell._fields))
    table["passes"], table["runs"] = table.seconds / table.unit, table.tokens / table.unit_tokens
    table["per run"], table["outside"] = table.passes / table.runs, 1 - table.in_model / table.seconds
    rate = (table["per run"] * (1 - table.outside)).groupby(["backend", "way", "size"]).transform("median")
    table["excess"], table["note"] = table.passes - table.runs * rate, table.note.fillna("")
    return table.sort_values("excess", ascending=False)


def show(table: pd.DataFrame, top: int) -> None:
    for (way, size), own in table.groupby(["way", "size"]):
        ends = own.note.str.partition(":")[0].replace("", "finished").value_counts()
        print(f"\n{size}, through {way}: a pass takes {own.unit.median():.2f} s. Cells: {ends.to_dict()}")
        rates = own["per run"].groupby("backend").median()
        print("Median passes per run:", ", ".join(f"{rate:.2f} on {name}" for name, rate in rates.items()))
        shown = pd.concat([own[:top], own[top:][own.note[top:].str.startswith("failed")]]).droplevel(["way", "size"])
        columns = ["excess", "passes", "runs", "per run", "outside", *shown.filter(like="before")]
        shown = shown[columns].assign(note=shown.note.str.replace("\n", " ").str[:60])
        print(shown.reset_index().to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    args = parsed()
    inputs = " ".join([args.model, *sorted(args.set)])
    wanted, rows = (
        list(cells(args.scripts, args.levels, args.backends, args.ways, args.sizes)),
        rows_in(args.rows, inputs),
    )
    if todo := [cell for cell in wanted if cell not in rows]:
        rows |= measure(args, todo, inputs)
    table = table_of([rows[cell] for cell in wanted])
    if before := rows_in(args.before, inputs):
        table[["passes before", "per run before"]] = table_of(list(before.values()))[["passes", "per run"]]
    print(f"{machine()}: {inputs}")
    show(table, args.top)
