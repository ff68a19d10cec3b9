"""The figures of each stage of a job, from the reports of its tasks."""

from collections import Counter

from ..messages.status import PhaseProgress, StageReport
from ..messages.tasks import TaskDone
from ..spec import JobSpec

Finished = list[tuple[int, TaskDone]]  # each with its node


def stage_reports(
    job: JobSpec, progress: list[PhaseProgress], finished: list[Finished]
) -> list[StageReport]:
    """The lists are by stage."""
    totals = [Counter[str]() for _ in job.stages]
    for total, tasks in zip(totals, finished, strict=True):
        for _, done in tasks:
            total.update(
                {
                    n.removeprefix("gridnode."): c
                    for n, c in done.counters.items()
                    if n.startswith("gridnode.")
                }
            )
    reports = []
    for number, (stage, total) in enumerate(zip(job.stages, totals, strict=True)):
        is_final, records = job.is_final(number), "map" if stage.source else "reduce"
        upstream = (totals[n]["shuffle_bytes"] for each in stage.inputs for n in each.stages)
        is_incremental = job.memoizing is not None and stage.source is not None
        reports.append(
            StageReport(
                stage.name,
                stage.steps,
                *progress[number],
                records_in=total[f"{records}_input_records"],
                bytes_in=total["map_input_bytes"] if stage.source else sum(upstream),
                records_out=total["reduce_output_records" if is_final else "map_output_records"],
                bytes_out=None if is_final else total["shuffle_bytes"],
                task_seconds=sum(done.seconds for _, done in finished[number]),
                skew=_skew(finished[number], by_node=stage.source is not None),
                splits_reused=total["splits_reused"] if is_incremental else None,
            )
        )
    return reports


def _skew(tasks: Finished, by_node: bool) -> float | None:
    counter = f"gridnode.{'map' if by_node else 'reduce'}_input_records"
    loads = Counter[int]()
    for place, (node, done) in enumerate(tasks):
        loads[node if by_node else place] += done.counters.get(counter, 0)
    return max(loads.values()) * len(loads) / loads.total() if loads.total() else None
