"""One process of `workflows.py`: prints a line when it is warm, waits for one, and prints another when it is done.

    workflow_load.py MODE ADDRESS WORKFLOWS CONCURRENCY

A workflow has three steps, each of which adds one to the last one's result. Every result is checked.
"""

import asyncio
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

WARM_UP = 20
# Runs that many workflows, and returns a way to read their results, which is not timed.
Load = Callable[[int], Callable[[], list[int]]]


def semel_load(address: str, concurrency: int) -> Load:
    """Push each workflow by itself, and work on them. The steps are of the default kind, which is never repeated."""
    import semel

    broker, queue = semel.Broker(address), uuid.uuid4().hex

    def workflow(job: semel.Job) -> object:
        first = job.step("first", lambda _: job.data + 1)
        second = job.step("second", lambda _: first + 1)
        return job.step("third", lambda _: second + 1)

    def load(count: int) -> Callable[[], list[int]]:
        with ThreadPoolExecutor(concurrency) as pool:
            ids = list(pool.map(lambda number: broker.push(queue, number), range(count)))
        semel.Worker(broker, queue, workflow, concurrency=concurrency).run(until_empty=True)
        return lambda: [broker.result(job_id, timeout=0) for job_id in ids]

    return load


def dbos_load(mode: str, url: str, concurrency: int) -> Load:
    """Call each workflow in this process, on threads or as a task, or send it through a queue."""
    import dbos

    engine: Any = dbos.DBOS
    settings = {"system_database_url": url, "sys_db_pool_size": min(concurrency + 4, 40), "log_level": "ERROR"}
    engine(config={"name": "bench", "executor_id": uuid.uuid4().hex, **settings})

    def add(number: int) -> int:
        return number + 1

    async def add_later(number: int) -> int:
        return number + 1

    def three(number: int) -> object:
        return step(step(step(number)))

    async def three_later(number: int) -> object:
        return await async_step(await async_step(await async_step(number)))

    step, async_step = engine.step()(add), engine.step()(add_later)
    workflow, async_workflow = engine.workflow()(three), engine.workflow()(three_later)
    engine.launch()
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    if mode == "queue":
        queue = engine.register_queue(uuid.uuid4().hex, polling_interval_sec=0.05)

    async def as_tasks(count: int) -> list[int]:
        slots = asyncio.Semaphore(concurrency)

        async def one(number: int) -> int:
            async with slots:
                return int(await async_workflow(number))

        return await asyncio.gather(*map(one, range(count)))

    def load(count: int) -> Callable[[], list[int]]:
        with ThreadPoolExecutor(concurrency) as pool:
            if mode == "threads":
                results = list(pool.map(workflow, range(count)))
            elif mode == "asyncio":
                results = asyncio.run_coroutine_threadsafe(as_tasks(count), loop).result()
            else:
                handles = list(pool.map(lambda number: queue.enqueue(workflow, number), range(count)))
                results = list(pool.map(lambda it: it.get_result(polling_interval_sec=0.05), handles))
        return lambda: results

    return load


def main() -> None:
    """Warm up, and run the load when told to."""
    mode, address, count, concurrency = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    load = semel_load(address, concurrency) if mode == "semel" else dbos_load(mode, address, concurrency)
    load(WARM_UP)
    print("warm", flush=True)
    sys.stdin.readline()
    results = load(count)
    print("done", flush=True)
    sys.stdin.readline()
    print("right" if results() == list(range(3, count + 3)) else "wrong", flush=True)


if __name__ == "__main__":
    main()
