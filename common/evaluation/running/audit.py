"""Runs the audit or the review, whose metrics share one model and its runs."""

from dataclasses import replace

from ...experiment.inputs import NOTHING_IN_MEMORY, InMemory
from ...reporter import Reporter
from ...settings import Settings
from ..results import Report
from ..suites import audit_scripts, review_scripts
from .runner import run_together

QUICK_PROMPTS, QUICK_NULL = 12, 3


def audit(settings: Settings, quick: bool, reporter: Reporter, in_memory: InMemory = NOTHING_IN_MEMORY) -> Report:
    if quick:
        n_null = QUICK_NULL if settings.n_null is None else min(settings.n_null, QUICK_NULL)
        settings = replace(settings, n_prompts=settings.n_prompts or QUICK_PROMPTS, n_null=n_null)
    report = run_together("audit", audit_scripts(), settings, reporter, in_memory)
    report.config["quick"] = quick
    return report


def review(settings: Settings, reporter: Reporter, in_memory: InMemory = NOTHING_IN_MEMORY) -> Report:
    return run_together("review", review_scripts(), settings, reporter, in_memory)
