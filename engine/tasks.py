"""Task groups that let an error out as it is, so that callers can catch it by type."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from engine.errors import first_cause


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """It also unwraps what the task groups inside its block have wrapped."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except ExceptionGroup as group:
        error = first_cause(group)
        raise error from error.__cause__


@asynccontextmanager
async def in_background(work: Callable[[], Coroutine[None, None, None]]) -> AsyncIterator[None]:
    """A task that lives as long as the block."""
    async with task_group() as tasks:
        tasks.start_soon(work)
        yield
        tasks.cancel_scope.cancel()
