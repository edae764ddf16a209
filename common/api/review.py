"""What `review` returns."""

from typing import Any

from ..evaluation.results import Answer, Conclusion, Report
from ..report.review import subject_of_review


class Review:
    """A reviewer's questions about one claim, with their answers. A notebook shows it as a table."""

    __module__ = "circuit_assay"  # so that a pickle names nothing internal

    def __init__(self, report: dict[str, Any]) -> None:
        """Made by `review`, or from what the command prints with --json."""
        self._report = Report.model_validate(report)
        if len(self._report.reviews) != 1:
            raise ValueError(
                f"This holds {len(self._report.reviews)} reviews, and a Review is of one claim on one task."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Review, (self.to_dict(),)

    @property
    def conclusion(self) -> Conclusion | None:
        """It is "supported", "not_supported", "depends" or "unsettled", and None for a review of version 0.2."""
        return self._report.reviews[0].conclusion

    @property
    def summary(self) -> str | None:
        """The sentence that the review opens with, which gives the conclusion and its reason."""
        return self._report.reviews[0].summary

    @property
    def answers(self) -> dict[str, Answer]:
        """The rows by their names, such as "needed". Each has a `word`, a `value` and a `ci`, as in the JSON."""
        return {answer.name: answer.model_copy() for answer in self._report.reviews[0].answers}

    def to_dict(self) -> dict[str, Any]:
        """Return what --json prints. Saved as JSON, it opens in `circuit-assay report` and `circuit-assay rerun`."""
        return self._report.model_dump(mode="json")

    def to_markdown(self) -> str:
        """Return the table, a paragraph on the methods and their BibTeX, as --markdown writes them."""
        from ..report.paper import to_markdown

        return to_markdown([self._report])

    def to_latex(self) -> str:
        """Return the same as a LaTeX document."""
        from ..report.paper import to_latex

        return to_latex([self._report])

    def __repr__(self) -> str:
        words = (f"{name} {answer.word}" for name, answer in self.answers.items() if answer.word)
        return f"<Review{f' ({self.conclusion})' if self.conclusion else ''}: {', '.join(words)}>"

    def _repr_html_(self) -> str:
        from ..report.page import template

        (review,) = (report := self._report.for_people()).reviews
        return template("review.html").render(review=review, subject=subject_of_review(report, review))
