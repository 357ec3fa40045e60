"""Builds all the replicas of a job. One that fails does not take the others with it."""

from collections.abc import Sequence

from mpi4py import MPI

from sds.core.home.paths import JobFolder
from sds.proto.job_pb2 import JobSpec
from sds.reorganizers import merger, transposer
from sds.reorganizers.registry import reorganizer_for
from sds.reorganizers.schedule import Scheduler
from sds.reorganizers.team import Team, TeamError


def run_tasks(team: Team, spec: JobSpec, folder: JobFolder) -> list[str]:
    """Collective. Returns each task's problem, if it has any."""
    world, tasks, problems = team.comm, spec.tasks, [""] * len(spec.tasks)
    reorganizers = [reorganizer_for(task) for task in tasks]
    planned = {number: None for number, each in enumerate(reorganizers) if each in (transposer, merger)}
    nodes = world.allgather(MPI.Get_processor_name())
    schedule = Scheduler(tasks, spec.partitioning, nodes, team.means).schedule(planned)
    colour, group = next(each for each in enumerate(schedule.groups) if world.rank in each[1].ranks)
    parts = len(schedule.joints) + len(schedule.shared) + len(group.tasks)
    shares_of_job = ((done / parts, (done + 1) / parts) for done in range(parts))

    def build_each(numbers: Sequence[int]) -> None:
        for number in numbers:
            team.share_of_job = next(shares_of_job)
            try:
                reorganizers[number].build(team, tasks[number], folder.replica(tasks[number].id))
            except TeamError as error:
                problems[number] = str(error)

    for joint in schedule.joints:
        team.share_of_job, manifests = next(shares_of_job), [tasks[number] for number in joint.tasks]
        try:
            met = merger.build_together(
                team, joint, manifests, [folder.replica(each.id) for each in manifests]
            )
        except TeamError as error:
            met = [str(error)] * len(manifests)
        for number, problem in zip(joint.tasks, met, strict=True):
            problems[number] = problem
    build_each(schedule.shared)
    team.comm, team.reports = world.Split(colour), world.rank == 0
    build_each(group.tasks)
    team.comm = world
    return team.agree(problems)
