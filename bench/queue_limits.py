"""The largest commands that the manual's limits allow, for `queue_stalls.py`.

A case prepares its broker and yields steps, of which only the running is watched. Requests are encoded beforehand.
"""

import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from common import scaled
from queue_load import BATCH, Connection, frame, leases

MIB = 1 << 20
FRAME_BYTES, PAYLOAD_BYTES = 64 * MIB, scaled(10 * MIB) - 16
BATCH_JOBS, PUSH_JOBS, FLOW_JOBS, PUSH_LINKS = scaled(100_000), scaled(10_000), scaled(10_000), scaled(20_000)
QUEUES, SCHEDULES, WORKERS, WEBHOOKS, PARKED = scaled(100_000), scaled(100_000), scaled(10_000), 100, scaled(10_000)
HOUR_MS = 3_600_000

Fields = Mapping[str, object]


@dataclass
class Step:
    """Something to do while another client is at work."""

    name: str
    run: Callable[[], object]


Case = Callable[[Connection], Iterator[Step]]


def command(broker: Connection, name: str, cmd: str, /, **fields: object) -> Step:
    """Make a step of one command in the queue `q`, which must succeed."""
    request = frame(cmd=cmd, reqId="step", **{"queue": "q", **fields})
    return Step(name, lambda: broker.pipeline([request], 1))


def push(broker: Connection, what: str, job: Callable[[int], Fields], jobs: int = PUSH_JOBS, first: int = 0) -> Step:
    """Make a step of one `PUSHB`, whose jobs are numbered from `first`."""
    entries = [{"data": 0, **job(n)} for n in range(first, first + jobs)]
    return command(broker, f"`PUSHB` of {jobs:,} {what}", "PUSHB", jobs=entries)


def push_the_rest(broker: Connection, job: Callable[[int], Fields]) -> None:
    """Follow one `PUSHB` with more, unwatched, until there are as many jobs as an `ACKB` may name."""
    for first in range(PUSH_JOBS, BATCH_JOBS, PUSH_JOBS):
        push(broker, "", job, min(PUSH_JOBS, BATCH_JOBS - first), first).run()


def pull_all(broker: Connection, jobs: int, **fields: object) -> dict[str, list[str]]:
    """Lease so many jobs, and return their ids and tokens."""
    held: dict[str, list[str]] = {"ids": [], "tokens": []}
    while len(held["ids"]) < jobs:
        count = min(BATCH, jobs - len(held["ids"]))
        broker.send(frame(cmd="PULLB", queue="q", count=count, owner="w", lockTtl=HOUR_MS, **fields))
        ids, tokens = leases(broker.reply())
        if not ids:
            raise RuntimeError(f"only {len(held['ids'])} of {jobs} jobs could be pulled")
        held["ids"] += ids
        held["tokens"] += tokens
    return held


def await_count(broker: Connection, state: str, jobs: int, queue: str = "q") -> None:
    """Wait until a queue has so many jobs in a state."""
    deadline = time.monotonic() + 120
    while (found := broker.call("GetJobCounts", queue=queue)["counts"][state]) != jobs:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{found} jobs are {state}, not {jobs}")
        time.sleep(0.02)


def _text(size: int) -> str:
    """Return text that a database cannot compress away."""
    return os.urandom(size // 2).hex()


def batches(broker: Connection) -> Iterator[Step]:
    """Take the most jobs of a batch through their life, in the largest frame."""
    size = FRAME_BYTES // 10_000 - 12
    yield push(broker, "jobs that fill a frame", lambda _: {"data": _text(size)})
    yield command(broker, "A page of 10,000 jobs", "GetJobs", limit=10_000)
    push_the_rest(broker, lambda _: {})
    held = pull_all(broker, BATCH_JOBS)
    yield command(
        broker, f"Renewing {BATCH_JOBS:,} leases", "ExtendLocks", durations=[2 * HOUR_MS] * BATCH_JOBS, **held
    )
    yield command(broker, f"`ACKB` of {BATCH_JOBS:,} with results", "ACKB", results=["x" * 500] * BATCH_JOBS, **held)
    yield command(broker, f"`Clean` of {BATCH_JOBS:,}", "Clean", state="completed", grace=0)


def options(broker: Connection) -> Iterator[Step]:
    """Push jobs that each need records of their own."""

    def job(n: int) -> Fields:
        keys = {"customId": f"{n:0256}", "uniqueKey": f"{n:0256}", "opKey": f"{n:0256}", "groupId": f"{n:0256}"}
        return {**keys, "priority": n + 1, "delay": HOUR_MS + n, "ttl": 2 * HOUR_MS}

    yield push(broker, "with every kind of key, and timers", job)
    yield command(broker, f"`PromoteJobs` of {PUSH_JOBS:,}", "PromoteJobs")
    yield command(broker, f"`Drain` of {PUSH_JOBS:,}", "Drain")


def groups(broker: Connection) -> Iterator[Step]:
    """Use a group for every two jobs."""
    count, limited = BATCH_JOBS // 2, {"concurrency": 1}
    yield push(broker, "in a group each", lambda n: {"groupId": f"g{n % count}"})
    push_the_rest(broker, lambda n: {"groupId": f"g{n % count}"})
    first = min(BATCH, count)
    yield Step(f"`PULLB` from {first:,} groups", lambda: pull_all(broker, first, group=limited))
    pull_all(broker, count - first, group=limited)
    yield command(broker, f"`PULL` with {count:,} groups at their limit", "PULL", owner="w", group=limited)
    yield Step(f"Losing a worker with {count:,} jobs", lambda: _lose(broker))


def _lose(worker: Connection) -> None:
    other = Connection(worker.socket.getpeername()[1])
    worker.socket.shutdown(socket.SHUT_RDWR)
    await_count(other, "active", 0)


def payloads(broker: Connection) -> Iterator[Step]:
    """Use the largest and deepest data, and the most tags and log lines."""
    nested: object = [0] * (PAYLOAD_BYTES - 200)
    for _ in range(190):
        nested = [nested]
    yield push(broker, "of 10 MiB, nested 190 deep", lambda _: {"data": nested}, 6)
    yield Step("Pulling them", lambda: pull_all(broker, 6))
    tags = [f"t{n}" for n in range(1000)]
    yield push(broker, "with 1,000 tags", lambda _: {"tags": tags})
    job = broker.call("PUSH", queue="logs", data=0)["id"]
    broker.pipeline([frame(cmd="AddLog", id=job, message="x" * 8192)] * 1000, 16)
    yield command(broker, "Reading 1,000 log lines of 8 KiB", "GetLogs", id=job)

    def obliterate() -> None:
        broker.call("Obliterate", queue="q")
        time.sleep(1)  # The deleting follows the reply.

    yield Step("`Obliterate` of all that", obliterate)


def _flow(broker: Connection, name: str, waits_for: Mapping[str, Sequence[str]], **more: object) -> Step:
    jobs = [{"id": job, "queue": "q", "input": {"data": {}, "dependsOn": on, **more}} for job, on in waits_for.items()]
    return command(broker, name, "PUSHF", jobs=jobs)


def _settle(broker: Connection, name: str, cmd: str, jobs: int) -> Step:
    held = pull_all(broker, jobs)
    fields: dict[str, Any] = held if cmd == "ACKB" else {"id": held["ids"][0], "token": held["tokens"][0]}
    return command(broker, name, cmd, unrecoverable=True, **fields)


def flows(broker: Connection) -> Iterator[Step]:
    """Make flows as wide, as deep and as dense as they may be, and end the jobs that the others wait for."""
    others = FLOW_JOBS - 1
    yield _flow(
        broker, f"A flow of {others:,} that wait for one", {"one": []} | {f"w{n}": ["one"] for n in range(others)}
    )
    yield _settle(broker, "Its `ACK`", "ACK", 1)
    broker.call("Drain", queue="q")

    side = int(PUSH_LINKS**0.5)
    firsts = [f"a{n}" for n in range(side)]
    dense = {job: list[str]() for job in firsts} | {f"b{n}": firsts for n in range(side)}
    yield _flow(broker, f"A flow with {side * side:,} dependencies", dense)
    yield _settle(broker, f"`ACKB` of the {side:,} that the rest wait for", "ACKB", side)
    broker.call("Drain", queue="q")

    chain = []
    for n in range(FLOW_JOBS):
        data: dict[str, object] = {}
        job: dict[str, object] = {"data": data}
        if n > 0:
            job["childrenIds"] = job["dependsOn"] = data["__childrenIds"] = [f"c{n - 1}"]
        if n < others:
            job |= {"parentId": f"c{n + 1}", "failParentOnFailure": True}
            data |= {"__parentId": f"c{n + 1}", "__parentQueue": "q"}
        chain.append({"id": f"c{n}", "queue": "q", "input": job})
    yield command(broker, f"A flow {FLOW_JOBS:,} deep", "PUSHF", jobs=chain)
    yield _settle(broker, "A `FAIL` that fails all of it", "FAIL", 1)
    yield command(broker, "`RetryDlq` of those", "RetryDlq")


def queues(broker: Connection) -> Iterator[Step]:
    """Have the most queues. The bystander's is one of them."""
    names = [f"q{n}" for n in range(QUEUES - 1)]
    for start in range(0, len(names), FLOW_JOBS):
        jobs = [{"id": name, "queue": name, "input": {"data": {}}} for name in names[start : start + FLOW_JOBS]]
        step = command(broker, f"A flow into {len(jobs):,} new queues", "PUSHF", jobs=jobs)
        if start == 0:
            yield step
        else:
            step.run()
    yield command(broker, f"The overview of {QUEUES:,} queues", "QueueOverview", queue=None)


def services(broker: Connection) -> Iterator[Step]:
    """Have the most schedules, workers and waiting polls."""
    schedule = {"cmd": "Cron", "queue": "q", "data": 0, "repeatEvery": HOUR_MS, "immediately": True}
    schedules = [frame(name=f"s{n}", **schedule) for n in range(SCHEDULES)]

    def fire() -> None:
        broker.pipeline(schedules, 1000)
        await_count(broker, "waiting", SCHEDULES)

    yield Step(f"{SCHEDULES:,} schedules that fire at once", fire)
    yield command(broker, "Listing them", "CronList")
    broker.pipeline([frame(cmd="RegisterWorker", name=f"w{n}", queues=["q"]) for n in range(WORKERS)], 1000)
    yield command(broker, f"Listing {WORKERS:,} workers", "ListWorkers")

    idle = Connection(broker.socket.getpeername()[1])
    idle.send(frame(cmd="PULL", queue="idle", owner="w", timeout=60_000) * PARKED)
    idle.call("Count", queue="idle")
    wake = command(broker, "", "PUSHB", queue="idle", jobs=[{"data": 0}] * PARKED)
    yield Step(f"Waking {PARKED:,} polls", lambda: (wake.run(), [idle.reply() for _ in range(PARKED)]))


def webhooks(broker: Connection) -> Iterator[Step]:
    """Cause as many calls as a command may, to a receiver that never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as receiver:
        events = ["job.pushed", "job.started", "job.completed"]
        hook = {"url": f"http://127.0.0.1:{receiver.getsockname()[1]}/", "events": events, "queue": "q"}
        first = broker.call("AddWebhook", **hook)["data"]["webhookId"]
        yield push(broker, "with a webhook", lambda _: {})
        broker.call("RemoveWebhook", webhookId=first)
        for _ in range(WEBHOOKS):
            broker.call("AddWebhook", **hook)
        yield push(broker, f"with {WEBHOOKS} webhooks", lambda _: {}, PUSH_JOBS // WEBHOOKS)
        held: dict[str, list[str]] = {}
        yield Step(f"Pulling {scaled(BATCH):,} of those", lambda: held.update(pull_all(broker, scaled(BATCH))))
        yield command(broker, "Their `ACKB`", "ACKB", **held)


def uploads(broker: Connection) -> Iterator[Step]:
    """Leave the largest frames unfinished."""
    idlers = [Connection(broker.socket.getpeername()[1]) for _ in range(8)]
    for idler in idlers:
        idler.send(FRAME_BYTES.to_bytes(4, "big") + bytes(MIB))
    yield push(broker, "behind 8 unfinished frames", lambda _: {"data": "x" * 1000}, BATCH)


CASES: dict[str, Case] = {
    case.__name__: case for case in (batches, options, groups, payloads, flows, queues, services, webhooks, uploads)
}
