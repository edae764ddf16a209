"""Models whose mechanism is known, tiny random ones, and the trials on them that tests and benchmarks both run."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
GOLDEN = DATA / "ioi_50.csv"
