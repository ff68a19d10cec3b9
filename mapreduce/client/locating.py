"""Puts the line and the text of a file's record into what is said about it."""

from msgspec.structs import replace

from ...transport.errors import GridError, InputError
from ..failures import job_error
from ..formats.places import Places
from ..messages.tasks import Skipped, TaskRaised


def located_error(raised: TaskRaised, places: Places) -> GridError:
    if place := raised.place:
        raised = replace(raised, where=places.describe([place]).get(place, ""))
    error = job_error(raised)
    return places.located(error) if isinstance(error, InputError) else error


def locate_skipped(records: list[Skipped], places: Places) -> None:
    words = places.describe(record.place for record in records if record.place)
    for record in records:
        record.where = words.get(record.place, "") if record.place else ""
