"""The first elements of a stream, as HTML for a notebook."""

import html
from typing import Any

SHOWN = 10
_CELL_CHARACTERS = 200


def _row(tag: str, cells: list[Any]) -> str:
    texts = (html.escape(str(cell)[:_CELL_CHARACTERS]) for cell in cells)
    return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"


def note(text: object) -> str:
    return f"<pre>{html.escape(str(text))}</pre>"


def table_of(elements: list[Any], title: str) -> str:
    """If there are more than `SHOWN`, it says so."""
    shown = elements[:SHOWN]
    rows = (
        shown
        if all(isinstance(each, dict) for each in shown)
        else [{"element": repr(e)} for e in shown]
    )
    names = list(dict.fromkeys(name for row in rows for name in row))
    body = "".join(_row("td", [row.get(name, "") for name in names]) for row in rows)
    count = f"the first {SHOWN} elements" if len(elements) > SHOWN else f"{len(shown)} elements"
    table = f"<table><thead>{_row('th', names)}</thead><tbody>{body}</tbody></table>"
    return table + note(f"{title}: {count}")
