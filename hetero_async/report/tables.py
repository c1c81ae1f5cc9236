"""Rows of cells as aligned text, HTML or CSV. In each, a name stays text."""

import csv
import io
from collections.abc import Iterable, Sequence

from ..graph.names import printable
from .markup import Markup, block, tag

_CELL = "padding:2px 10px;text-align:right"
_FORMULA_STARTS = ("=", "+", "-", "@")


def text_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def html_table(rows: Sequence[Sequence[str]]) -> Markup:
    """The first row is the header."""
    head = tag("thead", tag("tr", *(tag("th", cell, style=_CELL) for cell in rows[0])))
    body = tag("tbody", *(tag("tr", *(tag("td", cell, style=_CELL) for cell in row)) for row in rows[1:]))
    return block(tag("table", head, body), style="overflow:auto;max-height:480px")


def csv_table(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, Markup) or not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(_FORMULA_STARTS) else "") + printable(cell)
