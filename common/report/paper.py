"""The review in Markdown and in LaTeX. All text from a result is escaped, since it may hold a user's names."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pylatexenc.latexencode import unicode_to_latex

from ..errors import InputError
from ..evaluation.results import Report, ReviewResult
from ..evaluation.scripts import in_protocols
from .review import HEADERS, about_looks, cells_of, explanation_of, subject_of_review

_BIBLIOGRAPHY = "circuit-assay-review"
# pylatexenc has names for other characters too, such as Cyrillic ones, but they need packages that may be missing.
_NOT_IN_LATEX = re.compile(
    "[^ -\u0148\u014a-\u017f\u0391-\u03c9\u2010-\u2026\u20ac\u2190-\u2199\u2200-\u221e\u2248\u2260-\u2265]"
)


class Reference(NamedTuple):
    """One work. Its fields are BibTeX's, and so are written in LaTeX."""

    key: str
    label: str  # how running text names it
    kind: str
    fields: dict[str, str]

    @property
    def bibtex(self) -> str:
        fields = "".join(f"  {name} = {{{value}}},\n" for name, value in self.fields.items())
        return f"@{self.kind}{{{self.key},\n{fields}}}"


Part = str | Reference  # plain text, or a citation


def _software(version: str) -> Reference:
    """The version is that of a stored result, so it must already be escaped."""
    fields = {"author": "{The circuit-assay developers}", "title": "circuit-assay", "note": f"Version {version}"}
    return Reference("circuitassay", "", "misc", fields)


class _Section(NamedTuple):
    review: ReviewResult
    title: str
    methods: list[Part]


def to_markdown(reports: Sequence[Report]) -> str:
    sections, paragraphs = _sections(reports), []
    for review, title, methods in sections:
        rows = [HEADERS, ["---"] * len(HEADERS), *(map(_markdown, cells_of(answer)) for answer in review.answers)]
        paragraphs += [f"## {_markdown(title)}", *([f"**{_markdown(review.summary)}**"] if review.summary else [])]
        paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        paragraphs.append("\n".join(f"- **{_markdown(a)}** {_markdown(b)}" for a, b in _notes(review)))
        paragraphs.append("**Methods.** " + _joined(methods, _markdown, lambda one: one.label and f" ({one.label})"))
    return "\n\n".join([*paragraphs, f"```bibtex\n{_bibtex(sections)}\n```\n"])


def to_latex(reports: Sequence[Report]) -> str:
    """It is a whole document, so that it compiles as it is. The table needs the packages booktabs and tabularx."""
    sections = _sections(reports)
    lines = [rf"\begin{{filecontents*}}[overwrite]{{{_BIBLIOGRAPHY}.bib}}", _bibtex(sections), r"\end{filecontents*}"]
    lines += [r"\documentclass{article}", r"\usepackage[T1]{fontenc}", r"\usepackage[margin=1in]{geometry}"]
    lines += [r"\usepackage{amsmath,amssymb,booktabs,tabularx}", r"\begin{document}", ""]
    for review, title, methods in sections:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (HEADERS, *map(cells_of, review.answers)))
        opening = rf"\textbf{{{_latex(review.summary)}}} " if review.summary else ""
        lines += [r"\begin{table}[h!]", r"\small", rf"\caption{{{opening}{_latex(title)}.}}", r"\smallskip"]
        lines += [r"\begin{tabularx}{\linewidth}{@{}>{\raggedright\arraybackslash}Xlrlrl@{}}", r"\toprule", header]
        lines += [r"\midrule", *rows, r"\bottomrule", r"\end{tabularx}", r"\smallskip\footnotesize", ""]
        lines += [rf"\emph{{{_latex(label)}}} {_latex(text)}" for label, text in _notes(review)]
        lines += [r"\end{table}", "", r"\paragraph{Methods.}"]
        lines += [_joined(methods, _latex, lambda one: rf"~\cite{{{one.key}}}"), ""]
    lines += [r"\bibliographystyle{plain}", rf"\bibliography{{{_BIBLIOGRAPHY}}}", r"\end{document}", ""]
    return "\n".join(lines)


def _sections(reports: Sequence[Report]) -> list[_Section]:
    sections, methods = [], in_protocols("support.review.methods:Methods")
    for report in map(Report.for_people, reports):
        ours = _software(_latex(report.provenance.version))
        for review in report.reviews:
            sections.append(_Section(review, subject_of_review(report, review), list(methods(report, review, ours))))
    if not sections:
        raise InputError("These results hold no review. Make one with `circuit-assay review --out FILE`.")
    return sections


def _notes(review: ReviewResult) -> Iterator[tuple[str, str]]:
    yield from ((answer.question, explanation_of(answer, review)) for answer in review.answers)
    yield from (("Looks.", note) for note in [about_looks(review)] if note)
    yield from (("Warning.", warning) for warning in review.warnings)


def _joined(parts: Sequence[Part], escaped: Callable[[str], str], cited: Callable[[Reference], str]) -> str:
    return "".join(escaped(part) if isinstance(part, str) else cited(part) for part in parts)


def _bibtex(sections: Sequence[_Section]) -> str:
    cited = {part.key: part for section in sections for part in section.methods if isinstance(part, Reference)}
    return "\n\n".join(reference.bibtex for reference in cited.values())


def _markdown(text: str) -> str:
    """A bracket stays, since some readers take a backslash before it for mathematics. A link is broken at its "("."""
    return re.sub(r"[\\`*_<|&~$#@^{]|(?<=\])\(|:(?=//)|(?<=www)\.", r"\\\g<0>", _in_one_line(text))


def _latex(text: str) -> str:
    """A character that plain LaTeX has no name for is shown by its code point."""
    text = _NOT_IN_LATEX.sub(lambda found: f"<U+{ord(found[0]):04X}>", unicodedata.normalize("NFC", _in_one_line(text)))
    escaped: str = unicode_to_latex(text, unknown_char_policy="unihex", unknown_char_warning=False)
    escaped = re.sub(r"(?<![^\s\[(])-(?=\d)", "$-$", escaped)
    return re.sub(r"(?<=[-`',!?])(?=[-`',])", "{}", escaped)  # or TeX would join these into other signs


def _in_one_line(text: str) -> str:
    """A line break would end a table's row or a caption, and what follows it could be read as markup."""
    return text.replace("\n", r"\n").replace("\t", r"\t")
