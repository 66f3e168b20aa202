"""`summary.json`, the state and statistics of one run."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

SUMMARY_FILE = "summary.json"


class SurveyCounts(BaseModel):
    individuals: int
    max_n: int  # the most individuals in one frame


class Summary(BaseModel):
    format_version: Literal[1] = 1
    complete: bool = False
    error: str | None = None  # why `complete` is false, if known
    input: str
    topic: str | None = None
    frames: int = 0
    skipped: int = 0
    skipped_examples: list[str] = []
    cut: bool = False
    damage: list[str] = []
    duration_s: float = 0
    tracks: dict[str, int] = {}  # with `stills`, each box counts as one
    survey: dict[str, SurveyCounts] | None = None  # None in older results
    masked_share: float | None = None  # None from a model with no moving class
    seconds: float = 0
    pipeline_ms: float = 0  # mean per frame
    model: str = ""
    device: str = ""
    settings: dict[str, Any] = {}
    outputs: list[str] = []
    request: str = ""  # a digest of the options, and of the input's file names, sizes and mtimes
    input_digest: str = ""  # of the input files' content; empty in older results

    @classmethod
    def load(cls, directory: Path) -> "Summary | None":
        """Return None if `directory` has no valid summary of a single recording."""
        try:
            content = json.loads((directory / SUMMARY_FILE).read_bytes())
            return cls.model_validate(content) if "request" in content else None
        except (OSError, ValueError, TypeError):
            return None


def combine_surveys(summaries: Iterable[Summary]) -> dict[str, SurveyCounts] | None:
    """Return the sum of individuals and the largest MaxN, or None if some frames have no survey."""
    totals: dict[str, SurveyCounts] = {}
    for summary in summaries:
        if summary.survey is None and summary.frames:
            return None
        for class_name, counts in (summary.survey or {}).items():
            total = totals.setdefault(class_name, SurveyCounts(individuals=0, max_n=0))
            total.individuals += counts.individuals
            total.max_n = max(total.max_n, counts.max_n)
    return totals
