"""Writes a study: one file in the format of its suffix, or a directory with them all."""

from pathlib import Path

from raes_gym.core.errors import InputError, needs_extra
from raes_gym.core.wording import listed
from raes_gym.results.studies import texts
from raes_gym.results.studies.findings import Findings
from raes_gym.results.studies.tables import runs_table, tables_of, title_of
from raes_gym.runs.staging import local_target, staged_directory, staged_file
from raes_gym.runs.store import Location

_TEXTS = {".json": texts.as_json, ".csv": texts.as_csv, ".md": texts.as_markdown, ".tex": texts.as_latex}
_PAGE, _PICTURES = ".html", (".pdf", ".png")


def target_of(out: Location) -> Path:
    target = local_target(out)
    if target.suffix.lower() not in ("", _PAGE, *_TEXTS, *_PICTURES):
        suffixes = ", ".join([*_TEXTS, *_PICTURES, _PAGE])
        raise InputError(
            f"A study cannot be written as {target.suffix!r}. End the name in one of {suffixes}, "
            "or give a name with no suffix for a directory with them all."
        )
    return target


def write_study(study: Findings, out: Location, *, figure: str | None, overwrite: bool) -> Path:
    target = target_of(out)
    if figure is not None and target.suffix.lower() not in _PICTURES:
        raise InputError(f"A figure is written as .pdf or .png, not as {target.name!r}.")
    if target.suffix:
        with staged_file(target, overwrite=overwrite) as draft:
            _write(study, draft, figure)
        return target
    with needs_extra("report"):
        from raes_gym.results.studies.figures import figures_of
    files: dict[str, str | None] = dict.fromkeys(f"study{suffix}" for suffix in (*_TEXTS, _PAGE))
    files |= {f"{name}{suffix}": name for name in figures_of(study) for suffix in _PICTURES}
    if overwrite and target.is_dir():  # whatever else it holds stays
        for name, shown in files.items():
            write_study(study, target / name, figure=shown, overwrite=True)
        return target
    with staged_directory(target) as directory:
        for name, shown in files.items():
            _write(study, directory / name, shown)
    return target


def _write(study: Findings, path: Path, figure: str | None) -> None:
    suffix = path.suffix.lower()
    if suffix not in _PICTURES:
        path.write_text(_TEXTS.get(suffix, _page)(study), "utf-8", "backslashreplace")
        return
    with needs_extra("report"):
        from raes_gym.results.studies.figures import figures_of, save_figures
    figures = figures_of(study)
    if not figures:
        raise InputError("This study has neither a score nor a curve to draw. Its table says why.")
    if figure is not None and figure not in figures:
        raise InputError(f"This study has no figure {figure!r}. It has {listed(figures)}.")
    save_figures([figures[figure]] if figure else list(figures.values()), path)


def _page(study: Findings) -> str:
    with needs_extra("report"):
        from raes_gym.results.report import charts
        from raes_gym.results.report.templates import filled
        from raes_gym.results.studies.figures import figures_of
    return filled(
        "study.html",
        title=title_of(study),
        study=study,
        tables=list(tables_of(study)),
        runs=runs_table(study),
        figures=[
            (each, [charts.svg(panel.draw, panel.height) for panel in each.panels])
            for each in figures_of(study).values()
        ],
    )
