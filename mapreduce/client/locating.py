"""Puts the line and the text of a file's record into what is said about it."""

import ast
import os
from collections import defaultdict

from msgspec.structs import replace

from ...transport.errors import GridError, InputError
from ..failures import job_error
from ..formats.places import Places
from ..messages.tasks import Skipped, TaskRaised


def located_error(raised: TaskRaised, places: Places) -> GridError:
    if (place := raised.place) is not None:
        label, number = os.fsdecode(place.label), place.key
        if number is None:
            number = places.nth(label, place.split_start, place.count)
        if number is not None:
            raised = replace(raised, where=places.in_words(label, [number]).get(number, ""))
    error = job_error(raised)
    return places.located(error) if isinstance(error, InputError) else error


def locate_skipped(records: list[Skipped], places: Places) -> None:
    """In one pass over each file."""
    by_file = defaultdict[str, list[tuple[int, Skipped]]](list)
    for record in records:
        try:
            key = ast.literal_eval(record.key) if record.phase != "reduce" else None
        except (ValueError, SyntaxError, TypeError):
            continue
        match key:
            case (str(label), int(number)) if type(key) is tuple and number >= 0:
                by_file[label].append((number, record))
    for label, found in by_file.items():
        words = places.in_words(label, [number for number, _ in found])
        for number, record in found:
            record.where = words.get(number, "")
