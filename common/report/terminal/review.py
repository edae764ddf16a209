"""A review on one screen."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ...evaluation.results import Report, ReviewResult
from ..review import HEADERS, about_looks, cells_of, explanation_of, subject_of_review
from .console import STYLES, outcome, stdout
from .tables import footer


def show_review(report: Report) -> None:
    console, report = stdout(), report.for_people()
    for review in report.reviews:
        print_conclusion(console, review)
        console.print(subject_of_review(report, review))
        print_answers(console, review)
    console.print(footer(report), style="dim")


def print_conclusion(console: Console, review: ReviewResult) -> None:
    if review.conclusion and review.summary:
        console.print(Text(review.summary, f"bold {STYLES[review.conclusion]}"))


def print_answers(console: Console, review: ReviewResult) -> None:
    """Each row's explanation runs across the columns below it, which a table of rich cannot do."""
    rows = list(map(cells_of, review.answers))
    widths = [max(map(len, column)) for column in zip(HEADERS, *rows, strict=True)]

    def line(*cells: Text) -> Text:
        padded = (cell + " " * (width - len(cell)) for cell, width in zip(cells, widths, strict=True))
        (joined := Text("  ").join(padded)).rstrip()
        return joined

    console.print("", line(*(Text(header, "underline") for header in HEADERS)), sep="\n")
    for answer, (question, word, *others) in zip(review.answers, rows, strict=True):
        console.print(line(Text(question, "bold"), outcome(word), *map(Text, others)))
        console.print(Padding(Text(explanation_of(answer, review), "dim"), (0, 0, 0, 2), expand=False))
    for note in filter(None, (about_looks(review), review.assumes)):
        console.print(note, style="dim")
    for warning in review.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    console.print()
