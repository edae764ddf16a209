"""Progress and notices on stderr."""

from functools import partial
from math import ceil
from traceback import format_exception
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ...files.text import NotWritten, printable
from ...reporter import Done, Reporter

_STEPS_BEFORE_ESTIMATE = 2


class TerminalReporter(Reporter):
    """Shows a progress bar while it is entered, if stderr is a terminal."""

    def __init__(self, debug: bool = False) -> None:
        super().__init__()
        self._debug, self.not_written = debug, list[NotWritten]()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._task = self._bar.add_task("", total=None)
        self._whole = self._bar.add_task("", total=0, visible=False)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, notice: str) -> None:
        self._console.print(f"Note: {printable(notice)}", style="yellow")

    def broke(self, error: Exception) -> None:
        if isinstance(error, NotWritten):
            self.not_written.append(error)
        if self._debug:
            self._console.print(printable("".join(format_exception(error))))

    def stage(self, description: str) -> None:
        self._bar.reset(self._task, description=printable(description))

    def announce(self, finding: str) -> None:
        self._console.print(printable(finding))

    def plan(self, steps: float) -> None:
        self._bar.reset(self._whole, total=steps, description="All in all", visible=True)

    def advance(self, steps: float) -> None:
        """Only the mean rate of several steps says anything: the first also loads the model and records its runs."""
        self._bar.advance(self._whole, steps)
        whole = self._bar.tasks[self._whole]
        if whole.completed >= _STEPS_BEFORE_ESTIMATE and not whole.finished:
            minutes = (whole.elapsed or 0) / 60 * (whole.remaining or 0) / whole.completed
            self._bar.update(self._whole, description=f"All in all, about {ceil(minutes)} min left")

    def progress(self) -> Done:
        self._bar.update(self._task, total=1.001, completed=0)  # never quite done, which would stop the clock
        return partial(self._bar.advance, self._task)
