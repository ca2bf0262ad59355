"""What `jobs` prints."""

import os
import sys
from collections.abc import Sequence

from rich.table import Table

from pdtrain.cli.views.output import main_metric_text, out, plain, short_path, size, table
from pdtrain.monitor.job_list import JobSummary

_STYLES = {"finished": "green", "running": "cyan", "stopped": "yellow", "prepared": "dim"}


def jobs_table(jobs: Sequence[JobSummary]) -> Table:
    """Where the names would not fit beside each other, a job's source goes below it."""
    wide = _table(jobs, source_column=True)
    needed = out.measure(wide, options=out.options.update_width(sys.maxsize)).maximum
    return wide if needed <= out.width else _table(jobs, source_column=False)


def _table(jobs: Sequence[JobSummary], *, source_column: bool) -> Table:
    headers = ("job", "state", "age", "model", "examples", "metric", "size")
    made = table(*headers, *["from"] * source_column, right=("age", "examples", "size"))
    for column in made.columns[1 : len(headers)]:
        column.no_wrap = True
    for job in jobs:
        name, source = plain(job.name, one_line=True), plain(_source(job), one_line=True)
        if job.source and not source_column:
            name.append(f"\n from {source}", "dim")
        made.add_row(
            name,
            plain(job.state, _STYLES.get(job.state, "red")),
            _age(job.age_s),
            job.model or "",
            "" if job.examples is None else _count(job.examples),
            main_metric_text(job.eval or job.progressive),
            "" if job.bytes is None else size(job.bytes),
            *[source] * source_column,
        )
    return made


def _source(job: JobSummary) -> str:
    source = job.source or ""
    is_beside = os.path.dirname(source) == os.path.dirname(job.path)
    return os.path.basename(source) if is_beside else short_path(source)


def _age(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def _count(number: int) -> str:
    for unit, scale in (("G", 1e9), ("M", 1e6)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:,}"
