"""The worker: its lanes run side by side and share nothing."""

import asyncio
from collections.abc import Collection

from ..config.document import suggest
from ..config.project import Project
from ..schema.errors import PostbellError
from ..store import broker
from ..store.broker import Lane
from ..store.runtime import Runtime
from .lane import LaneWorker


def select_lanes(project: Project, channels: Collection[str] = (), lanes: Collection[str] = ()) -> list[Lane]:
    """The lanes that a worker is asked for, once it is sure that their providers are set up."""
    for what, asked, known in (
        ("channel", channels, project.settings.channels),
        ("lane", lanes, project.lanes),
    ):
        for name in asked:
            if name not in known:
                raise PostbellError(
                    f"There is no {what} {name!r}{suggest(name, known) or '; there are: ' + ', '.join(known)}"
                )
    selected = [
        lane
        for lane in broker.lanes_of(project)
        if (not channels or lane.channel in channels) and (not lanes or lane.name in lanes)
    ]
    project.require_providers(
        name for lane in selected for name in project.settings.channels[lane.channel].providers
    )
    return selected


async def run_worker(runtime: Runtime, lanes: list[Lane]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for lane in lanes:
            tasks.create_task(LaneWorker(runtime, lane).run())
