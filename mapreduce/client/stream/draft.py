"""A stream's stages while they are being planned."""

from dataclasses import dataclass, field

from ....transport.errors import LimitError
from ...api.steps import Read, Sink, StageCode, Step
from ...spec import Exchange, Source, Stage

MAX_STAGES = 500


@dataclass
class Branch:
    """A stage that may yet get more steps."""

    name: str
    code: StageCode = field(default_factory=lambda: StageCode(Read()))
    source: Source | None = None
    inputs: list[Exchange] = field(default_factory=list)
    is_single: bool = False
    origin: str = ""  # what `explain` says of its source


@dataclass
class Flow:
    """The elements at some step. A union has several branches."""

    branches: list[Branch]
    size: float  # a guess, in bytes
    is_ordered: bool = False

    def add(self, step: Step) -> None:
        for branch in self.branches:
            branch.code.steps.append(step)


class Draft:
    def __init__(self) -> None:
        self.closed: list[Branch] = []

    @property
    def stages(self) -> list[Stage]:
        return [
            Stage(
                name=f"{number} {each.name}",
                phase="stream",
                source=each.source,
                inputs=each.inputs,
                is_single=each.is_single,
            )
            for number, each in enumerate(self.closed, 1)
        ]

    def close(self, flow: Flow, sink: Sink, label: str) -> list[int]:
        """Returns the numbers of its stages."""
        first = len(self.closed)
        for branch in flow.branches:
            branch.code.sink, branch.code.sink_label = sink, label
        self.closed += flow.branches
        if len(self.closed) > MAX_STAGES:
            raise too_long()
        return list(range(first, len(self.closed)))

    def shuffled(
        self, flow: Flow, sink: Sink, label: str, name: str, is_single: bool = False
    ) -> Flow:
        """The same elements, at the start of a new stage."""
        inputs = [Exchange(self.close(flow, sink, label))]
        return Flow([Branch(name, inputs=inputs, is_single=is_single)], flow.size)


def too_long() -> LimitError:
    return LimitError(
        f"a stream may have at most {MAX_STAGES} stages, and 200 steps in a row; a stream that is "
        "used twice is planned twice, so in a loop call persist()"
    )
