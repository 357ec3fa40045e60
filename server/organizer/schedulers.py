"""How each batch scheduler is spoken to. Only Slurm is tested against the real thing."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

SLURM_CANCELLED = "CANCELLED"  # the state of a job that someone ended by hand


class Stage(Enum):
    WAITING = auto()
    RUNNING = auto()
    FAILED = auto()
    OVER = auto()  # well, or it is not known how

    @property
    def is_pending(self) -> bool:
        return self in (Stage.WAITING, Stage.RUNNING)


class Request(NamedTuple):
    nodes: int
    ranks_per_node: int
    minutes: int
    queue: str | None
    account: str | None
    options: Mapping[str, str]


def _lines(form: str, *directives: tuple[str, object]) -> list[str]:
    return [form.format(name, value) for name, value in directives if value is not None]


def _slurm(request: Request) -> list[str]:
    return _lines(
        '#SBATCH --{}="{}"',
        ("job-name", "sds"),
        ("chdir", "/"),
        ("nodes", request.nodes),
        ("ntasks", request.nodes * request.ranks_per_node),
        ("ntasks-per-node", request.ranks_per_node),
        ("time", request.minutes),
        ("partition", request.queue),
        ("account", request.account),
        *request.options.items(),
        ("output", "/dev/null"),
        ("error", "/dev/null"),
        ("export", "ALL"),
    )


def _pbs(request: Request) -> list[str]:
    each = request.ranks_per_node
    return [
        "#PBS -V",
        *_lines(
            "#PBS -{} {}",
            ("N", "sds"),
            ("S", "/bin/sh"),
            ("l", f"select={request.nodes}:ncpus={each}:mpiprocs={each}"),
            ("l", "place=scatter:shared"),
            ("l", f"walltime={request.minutes // 60}:{request.minutes % 60:02}:00"),
            ("q", request.queue),
            ("A", request.account),
            *request.options.items(),
            ("o", "/dev/null"),
            ("e", "/dev/null"),
        ),
    ]


def _lsf(request: Request) -> list[str]:
    return _lines(
        '#BSUB -{} "{}"',
        ("J", "sds"),
        ("cwd", "/"),
        ("n", request.nodes * request.ranks_per_node),
        ("R", f"span[ptile={request.ranks_per_node}]"),
        ("W", request.minutes),
        ("q", request.queue),
        ("P", request.account),
        *request.options.items(),
        ("o", "/dev/null"),
        ("e", "/dev/null"),
    )


@dataclass(frozen=True)
class Scheduler:
    submit: Sequence[str]  # it gets the script on standard input, the one way in which LSF reads directives
    directives: Callable[[Request], list[str]]
    id_pattern: str
    status: Sequence[str]  # like `cancel`, it is followed by the id
    stages: Mapping[Stage, str]  # patterns in what that prints
    cancel: Sequence[str]
    queues: Sequence[str]

    def stage_in(self, output: str) -> Stage | None:
        return next((stage for stage, text in self.stages.items() if re.search(text, output, re.M)), None)


SCHEDULERS = {
    "slurm": Scheduler(
        submit=["sbatch", "--parsable"],
        directives=_slurm,
        id_pattern=r"^(\d+(?:;\S+)?)$",
        status=["squeue", "--all", "--noheader", "--states=all", "--format=%T", "--jobs"],
        stages={
            Stage.FAILED: "^(BOOT_FAIL|CANCELLED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT)$",
            Stage.OVER: r"^COMPLETED$|Invalid job id|\A(CLUSTER: \S+)?\s*\Z",
            Stage.RUNNING: "^(RUNNING|COMPLETING)$",
            Stage.WAITING: "^[A-Z_]+$",
        },
        cancel=["scancel"],
        queues=["sinfo", "--all", "--noheader", "--format=%R"],
    ),
    "pbs": Scheduler(
        submit=["qsub"],
        directives=_pbs,
        id_pattern=r"^(\d\S*)$",
        status=["qstat", "-f"],
        stages={
            Stage.OVER: "job_state = [CFX]$|Job has finished|Unknown Job Id",
            Stage.RUNNING: "job_state = [ER]$",
            Stage.WAITING: "job_state = [A-Z]$",
        },
        cancel=["qdel"],
        queues=["qstat", "-Q"],
    ),
    "lsf": Scheduler(
        submit=["bsub"],
        directives=_lsf,
        id_pattern=r"Job <(\d+)>",
        status=["bjobs", "-noheader", "-o", "stat"],
        stages={
            Stage.FAILED: r"^(EXIT|ZOMBI)\s*$",
            Stage.OVER: r"^DONE\s*$|is not found",
            Stage.RUNNING: r"^RUN\s*$",
            Stage.WAITING: r"^[A-Z]+\s*$",
        },
        cancel=["bkill"],
        queues=["bqueues"],
    ),
}
