"""Where every command starts."""

import sys

from ..evaluation.metric import Script
from ..evaluation.scripts import from_file
from ..process import take_over_process
from .command import run_script


def main(script: Script | None = None) -> None:
    """Run a metric or protocol as a command, with the usual flags. With none, this is the `circuit-assay` command."""
    take_over_process()
    if script:
        run_script(from_file(script, sys.argv[0]))
    else:
        from .app import app

        app(prog_name="circuit-assay")
