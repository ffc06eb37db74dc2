"""Tables for a notebook, with every text escaped."""

import html
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from raes_gym.core.wording import one_line

# A caption, the names of the columns, and the rows. The first two may be empty.
Table: TypeAlias = tuple[str, Sequence[str], Sequence[Sequence[str]]]


def html_of(title: str, tables: Iterable[Table], remarks: Iterable[str]) -> str:
    pieces = [_element("p", title, "font-weight: bold")]
    for caption, heading, rows in tables:
        if rows:
            lines = [_row("th", heading)] if heading else []
            lines += [_row("td", row) for row in rows]
            pieces.append(f"{_element('p', caption) if caption else ''}<table>{''.join(lines)}</table>")
    pieces += [_element("p", remark, "font-size: smaller; margin: 0") for remark in remarks]
    # Without these classes, Jupyter would typeset what stands between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(pieces)}</div>'


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_element(tag, cell, 'text-align: left') for cell in cells)}</tr>"


def _element(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} style="{style}">{html.escape(one_line(text))}</{tag}>'
