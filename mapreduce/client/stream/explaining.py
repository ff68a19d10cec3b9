"""A stream's stages, in words."""

from ....transport.errors import printable
from ...api import steps
from ...api.aggregates import Fold
from ...spec import Exchange
from .draft import Branch, Draft


class Explanation(str):
    def __repr__(self) -> str:
        return str(self)  # so that a notebook or a prompt shows its lines


def _takes_objects(step: steps.Step) -> bool:
    match step:
        case steps.Filter():
            return callable(step.condition)
        case steps.Compute():
            return any(map(callable, step.values.values()))
        case steps.MapBatches():
            return step.format == "list"
        case steps.Combine() | steps.Finish():
            return any(isinstance(each, Fold) for each in step.aggregates)
        case _:
            return isinstance(step, steps.Map | steps.FlatMap | steps.MapGroups)


def _stages(exchange: Exchange) -> str:
    return " and ".join(f"stage {number + 1}" for number in exchange.stages)


def _lines(branch: Branch) -> list[str]:
    lines: dict[str, bool] = {}  # whether each takes objects
    for step in branch.code.steps:
        text = step.label.removeprefix("step ")
        if isinstance(step, steps.Join):
            other = branch.inputs[step.other]
            how = "which goes whole to each node" if other.is_broadcast else "by their keys"
            takes_objects = lines.pop(text, False)
            lines[f"{text}, {step.how} with {_stages(other)}, {how}"] = takes_objects
        else:
            lines[text] = lines.get(text, False) or _takes_objects(step)
    return [f"  {'Python' if is_python else 'Arrow '}  {text}" for text, is_python in lines.items()]


def steps_of(branch: Branch) -> list[str]:
    """For the console."""
    labels = (step.label.removeprefix("step ") for step in branch.code.steps)
    return [printable(text)[:200] for text in dict.fromkeys([branch.origin, *labels]) if text]


def _destination(sink: steps.Sink) -> str:
    match sink:
        case steps.ByHash():
            return "a shuffle, by key" if sink.keys else "one task"
        case steps.Broadcast():
            return "every node"
        case steps.Spread():
            return "a shuffle, with a sample of its keys"
        case steps.ByRange():
            return "a shuffle, by ranges of keys"
        case steps.Result():
            return "the result"


def explained(draft: Draft) -> Explanation:
    lines = []
    for number, branch in enumerate(draft.closed, 1):
        lines.append(f"stage {number}, from {branch.origin or _stages(branch.inputs[0])}")
        lines += [*_lines(branch), f"  to {_destination(branch.code.sink)}"]
    return Explanation("\n".join(lines))
