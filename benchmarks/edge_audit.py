"""The whole audit of `ioi_edges` against an earlier commit, in processor time on one thread. It takes over an hour.

uv run python benchmarks/edge_audit.py [COMMIT]

The two sides run at once, each in a process of its own. Their values, intervals, nulls and verdicts are then compared.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from time import process_time

import numpy as np

ROOT, RELEASE = Path(__file__).parent.parent, "d9f5502"


def measure(path: str) -> None:
    from circuit_assay.common.evaluation import evaluator
    from circuit_assay.common.evaluation.audit import audit
    from circuit_assay.common.process import take_over_process
    from circuit_assay.common.reporter import Reporter
    from circuit_assay.common.settings import Settings

    def timed(function):
        def call(metric, *arguments):
            started, result = process_time(), function(metric, *arguments)
            seconds[metric.name] += process_time() - started
            print(f"{Path(path).stem}: {metric.name}, {seconds[metric.name]:.0f} s", file=sys.stderr)
            return result

        return call

    take_over_process()
    seconds = Counter()
    evaluator.evaluate, evaluator.further_values = timed(evaluator.evaluate), timed(evaluator.further_values)
    report = audit(Settings(circuit="ioi_edges", no_cache=True), False, Reporter())
    Path(path).write_text(json.dumps(report.model_dump(mode="json") | {"seconds": seconds}))


def numbers(result: dict) -> list[float | None]:
    null = result["null"] or {"p_value": None, "values": []}
    return [result["value"], *(result["ci"] or ()), null["p_value"], *null["values"]]


def difference(one: dict, other: dict) -> float:
    ours, theirs = (np.nan_to_num(np.array(numbers(result), float)) for result in (one, other))
    return float(np.abs(ours - theirs).max()) if len(ours) == len(theirs) else np.inf


def compare(then: dict, now: dict) -> None:
    earlier, later = ({result["metric"]: result for result in side["results"]} for side in (then, now))
    for name, seconds in Counter(now["seconds"]).most_common():
        same = f"differing by {difference(earlier[name], later[name]):.0e}" if name in earlier else "new"
        print(f"{name}: {then['seconds'].get(name, 0):.0f} s, now {seconds:.0f} s, {same}")
    for old, new in zip(then["protocols"], now["protocols"], strict=True):
        print(f"{new['protocol']}: {old['verdict']} (p {old['p_value']}), now {new['verdict']} (p {new['p_value']})")
    before, after = (sum(side["seconds"].values()) for side in (then, now))
    print(f"In all {before / 60:.1f} minutes, now {after / 60:.1f}: {before / after:.2f} times as fast")


def main(commit: str = RELEASE) -> None:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        paths, processes = [Path(folder, name) for name in ("then.json", "now.json")], []
        for code, path in zip((folder, ROOT), paths, strict=True):
            environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(code)}
            processes.append(subprocess.Popen([sys.executable, __file__, "--measure", path], env=environment))
        if {process.wait() for process in processes} != {0}:
            sys.exit("One side broke.")
        compare(*(json.loads(path.read_text()) for path in paths))


if __name__ == "__main__":
    measure(sys.argv[2]) if sys.argv[1:2] == ["--measure"] else main(*sys.argv[1:])
