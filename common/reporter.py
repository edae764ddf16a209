"""Where progress and notices go."""

from collections.abc import Callable

Done = Callable[[float], None]  # is told each finished share of some work


class Reporter:
    """Keeps the notices and shows nothing. A subclass shows them."""

    def __init__(self) -> None:
        self.notices: list[str] = []

    def notice(self, message: str) -> None:
        if message not in self.notices:
            self.notices.append(message)
            self.show(message)

    def show(self, notice: str) -> None:
        """Called once for each notice."""

    def broke(self, error: Exception) -> None:
        """A metric raised this, and its result will say so."""

    def stage(self, description: str) -> None:
        """What is being worked on."""

    def announce(self, finding: str) -> None:
        """Show a finding of a long run at once, so that it is not lost if the run is stopped."""

    def plan(self, steps: float) -> None:
        """Begin a long run of so many steps, which take about equally long."""

    def advance(self, steps: float) -> None:
        """So many more steps of that run are done."""

    def progress(self) -> Done:
        """Begin a piece of work."""
        return lambda share: None


class Progress:
    """Reports the progress of a part of the work, which has this weight in the whole."""

    def __init__(self, done: Done, weight: float) -> None:
        self._done, self._weight, self.left = done, weight, 1.0

    def __call__(self, share: float) -> None:
        self.left -= share
        self._done(self._weight * share)
