"""A study as text: for a terminal, a notebook, Markdown, LaTeX and CSV. Names stay text in each."""

import csv
import io
import json
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import Any

from raes_gym.core.wording import one_line
from raes_gym.results.intervals import Estimate
from raes_gym.results.notebook import html_of
from raes_gym.results.phrases import aligned
from raes_gym.results.scores import SUCCESS
from raes_gym.results.studies.findings import Findings
from raes_gym.results.studies.tables import (
    AGGREGATE_TITLES,
    Cell,
    StudyTable,
    runs_table,
    tables_of,
    title_of,
)

_WIDTH = 110
_MOST_RUNS_SHOWN = 12
_TEX = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row, these would be read as its options
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}", '"': "''",
}  # fmt: skip
_TEX_GREEK = {
    unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"): f"$\\{name}$"
    for case, names in (
        ("SMALL", "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
                  "upsilon phi chi psi omega"),
        ("CAPITAL", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"),
    )
    for name in names.split()
}  # fmt: skip
# The characters beyond ASCII that pdfLaTeX sets with no package.
_TEX_KNOWS = re.compile(
    "[ -~\u00b1\u00b2\u00b3\u00c0-\u00cf\u00d1-\u00dd\u00df-\u00ef\u00f1-\u00fd\u00ff\u2013\u2014]"
)
# Where a cell may start, also for a spreadsheet that splits at semicolons, and then a formula.
_FORMULA = re.compile('(^|;)(?=[\\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')


def as_terminal(study: Findings) -> str:
    lines = [title_of(study)]
    listed = len(study.runs) <= _MOST_RUNS_SHOWN
    for table in (*tables_of(study), runs_table(study)) if listed else tables_of(study):
        rows = [table.heading, *([str(cell) for cell in row] for row in table.rows)]
        method = textwrap.wrap(one_line(table.method), _WIDTH, initial_indent="  ", subsequent_indent="  ")
        lines += ["", one_line(table.title), *aligned(rows), *method]
    remarks = _notes(study)
    if not listed:
        remarks.append(
            f"The JSON, and every table that is written, list the digests of all {len(study.runs):,} runs."
        )
    if remarks:
        lines += ["", *map(one_line, remarks)]
    return "\n".join(lines)


def as_notebook(study: Findings) -> str:
    tables = list(tables_of(study))
    texts = [(x.title, x.heading, [[str(cell) for cell in row] for row in x.rows]) for x in tables]
    return html_of(title_of(study), texts, [*(f"{x.title}. {x.method}" for x in tables), *_notes(study)])


def as_json(study: Findings) -> str:
    return json.dumps(study.to_json(), indent=2, allow_nan=False) + "\n"


def as_markdown(study: Findings) -> str:
    blocks = [f"# {title_of(study)}"]
    for table in (*tables_of(study), runs_table(study)):
        rows = [map(_markdown, table.heading), ["---"] * len(table.heading)]
        rows += [
            [str(cell) if cell.is_figure else _markdown(cell.text) for cell in row] for row in table.rows
        ]
        lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        blocks += [f"## {_markdown(table.title)}", lines, _markdown(table.method)]
    return "\n\n".join([*blocks, *map(_markdown, _notes(study))]) + "\n"


def _markdown(text: str) -> str:
    """With the colon of a URL and the @ of an address escaped too, so that no name becomes a link."""
    return re.sub(r"[\\`*_{}\[\]<>#|~&$@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", one_line(text))


def as_latex(study: Findings) -> str:
    lines = [f"% {title_of(study)}. Needs \\usepackage{{booktabs, graphicx}}."]
    for number, table in enumerate(tables_of(study)):
        lines += ["", *_latex_table(table, [] if number else _notes(study))]
    lines += ["", "% The runs behind these tables:"]
    lines += [f"% {_latex(', '.join(map(str, row)))}" for row in runs_table(study).rows]
    return "\n".join(lines) + "\n"


def _latex_table(table: StudyTable, notes: list[str]) -> Iterator[str]:
    columns = ("r" if any(cell.is_figure for cell in each) else "l" for each in zip(*table.rows, strict=True))
    yield r"\begin{table}[htbp]\centering"
    yield f"\\caption{{{_latex(' '.join([f'{table.title}.', table.method.replace('`', ''), *notes]))}}}"
    yield r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield f"\\begin{{tabular}}{{{''.join(columns)}}}"
    yield r"\toprule"
    yield " & ".join(map(_latex, table.heading)) + r" \\"
    yield r"\midrule"
    yield from (" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows)
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    yield r"\end{table}"


def _latex_cell(cell: Cell) -> str:
    if not cell.is_figure:
        return _latex(cell.text)
    value, interval = (_latex(text).replace("-", "$-$") for text in (cell.text, cell.interval))
    return value + (f" {{\\footnotesize {interval}}}" if interval else "")


def _latex(text: str) -> str:
    def spelled(char: str) -> str:
        plain = char if _TEX_KNOWS.match(char) else f"(U+{ord(char):04X})"
        return _TEX.get(char) or _TEX_GREEK.get(char) or plain

    escaped = "".join(map(spelled, unicodedata.normalize("NFC", one_line(text))))
    return re.sub("-(?=-)", "-{}", escaped)


def as_csv(study: Findings) -> str:
    """A row for each number, at full precision, and one for each run's digest."""
    out = io.StringIO()
    columns = (
        "statistic",
        "group",
        "task",
        "over",
        "value",
        "low",
        "high",
        "resampled",
        "count",
        "of",
        "digest",
    )
    writer = csv.DictWriter(out, columns, lineterminator="\n")
    writer.writeheader()
    for row in _csv_rows(study):
        inert = {key: _FORMULA.sub(r"\1'", one_line(x)) for key, x in row.items() if isinstance(x, str)}
        writer.writerow(row | inert)
    return out.getvalue()


def _csv_rows(study: Findings) -> Iterator[dict[str, Any]]:
    def row(statistic: str, group: str, estimate: Estimate, **more: Any) -> dict[str, Any]:
        resampled = None if estimate.low is None else "training runs"
        known = {"resampled": resampled, "count": study.seeds[group], "of": study.normalisation}
        return {"statistic": statistic, "group": group, **vars(estimate), **known, **more}

    for each in study.leaderboard:
        yield {"statistic": "rank", "group": each.entrant, "value": each.rank, "of": each.unranked}
        if each.score:
            yield row("score", each.entrant, each.score, resampled="episodes", count=each.episodes)
    for name in AGGREGATE_TITLES:
        yield from (row(name, *each) for each in getattr(study, name).items())
    for (group, over), estimate in study.improvements.items():
        yield row("probability_of_improvement", group, estimate, over=over)
    paid = SUCCESS if study.normalisation == SUCCESS else "raw return"
    for group, tasks in study.by_task.items():
        yield from (row("task_mean", group, each, task=task, of=paid) for task, each in tasks.items())
    for run in study.runs:
        task = run.tasks[0] if len(run.tasks) == 1 else None
        yield {"statistic": run.kind, "group": run.group, "task": task, "of": run.name, "digest": run.digest}


def _notes(study: Findings) -> list[str]:
    return [f"Note: {note}" for note in study.notes]
