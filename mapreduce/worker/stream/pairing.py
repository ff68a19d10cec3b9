"""The elements that a join gives, of those that it has matched or not."""

from typing import Any

from ...api.steps import Join, Shape, suffixed
from ...tabular.columns import nulls
from ...tabular.row_batch import RowBatch


def shape_of(batch: RowBatch, so_far: Shape) -> Shape:
    if not batch.has_objects:
        return Shape(list(dict.fromkeys([*so_far.columns, *batch.visible])), so_far.has_only_rows)
    rows = [each for each in batch.elements() if isinstance(each, dict)]
    names = dict.fromkeys([*so_far.columns, *(name for row in rows for name in row)])
    return Shape(list(names), so_far.has_only_rows and len(rows) == len(batch))


def merged(step: Join, left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    """Of rows, or of whole columns."""
    result = dict(left)
    for name, value in right.items():
        if name not in left:
            result[name] = value
        elif name not in step.shared:
            result[suffixed(name, step.suffix, left, right)] = value
    return result


def matched(step: Join, left: RowBatch, right: RowBatch) -> RowBatch:
    if not left.has_objects and not right.has_objects:
        return RowBatch(merged(step, left.visible, right.visible), len(left))
    return RowBatch.of(
        [
            merged(step, one, other)
            if isinstance(one, dict) and isinstance(other, dict)
            else (one, other)
            for one, other in zip(left.elements(), right.elements(), strict=True)
        ]
    )


def unmatched(step: Join, batch: RowBatch, is_left: bool, other: Shape) -> RowBatch:
    def filled(row: dict[Any, Any], nothing: Any) -> dict[Any, Any]:
        names = (
            [name for name in step.named if name not in row] if other.is_unknown else other.columns
        )
        blank = dict.fromkeys(names, nothing)
        if is_left:
            return merged(step, row, blank)
        return merged(step, blank | {name: row[name] for name in step.shared if name in row}, row)

    if other.has_only_rows and not batch.has_objects:
        return RowBatch(filled(batch.visible, nulls(len(batch))), len(batch))
    elements = []
    for each in batch.elements():
        if other.has_only_rows and isinstance(each, dict):
            elements.append(filled(each, None))
        else:
            elements.append((each, None) if is_left else (None, each))
    return RowBatch.of(elements)
