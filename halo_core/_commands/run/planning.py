"""The jobs and the task of `fetch`, `compile`, `check` and `bench`."""

from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit


def plan(session: Session, goal: str) -> tuple[list[Unit], Task]:
    """Return the selected jobs, and the task that takes each to `goal`."""
    jobs = session.plan(runs=goal in ("check", "measure"))
    task = Task(goal=goal, launches=session.options.launches)
    if goal == "measure" and session.options.peer is not None:
        from halo_core._commands.run import peer

        task = peer.plan(session, session.options.peer, jobs)
    return [(job,) for job in jobs], task
