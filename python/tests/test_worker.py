import os
import signal
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest
from support import eventually, free_port, run

import semel


@pytest.fixture
def server(serve):
    return serve("--db", "queue.db")


@pytest.fixture
def broker(server):
    with semel.Broker(server.address) as broker:
        yield broker


@contextmanager
def working(broker, handler, **options):
    worker = semel.Worker(broker, "q", handler, **options)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()


def drain(broker, handler, **options):
    semel.Worker(broker, "q", handler, **options).run(until_empty=True)


def fail(error):
    raise error


def test_each_job_runs_once_with_its_data(broker):
    data = {"big": 2**53, "sum": Decimal("1.50"), "rate": 0.1, "text": "zoë"}
    ids, seen = [broker.push("q", data | {"n": n}, key=f"k{n % 40}") for n in [*range(40), 0]], []
    drain(broker, lambda job: (seen.append(job.data["n"]), job.data)[1], concurrency=8)
    assert (sorted(seen), ids[40]) == (list(range(40)), ids[0])
    assert repr(broker.result(ids[1])) == repr(data | {"sum": "1.50", "n": 1})
    with pytest.raises(semel.InvalidValueError, match="2\\*\\*53"):
        broker.push("q", 2**53 + 1)
    with pytest.raises(semel.NotFoundError):
        broker.signal("nobody", "paid")


def test_finished_steps_replay_through_retries_sleeps_and_waits(broker):
    keys, runs = [], []

    def flaky(key):
        keys.append(key)
        return fail(semel.RetryableError("down")) if len(keys) == 1 else Decimal("1.50")

    def handler(job):
        first = job.step("first", lambda _: (runs.append("first"), [2**40])[1], input={"a": 1})
        try:
            job.step("optional", lambda _: (runs.append("optional"), fail(semel.FinalError("declined"))))
        except semel.StepError as error:
            first.append(str(error))
        second = job.step("second", flaky)
        job.sleep("nap", 0.01)
        return [first, second, job.wait("early").data, job.wait("never", timeout=0.01), job.wait("late"), job.attempt]

    job_id = broker.push("q", None, attempts=2, backoff=0)
    broker.signal(job_id, "early", {"cents": 5})
    with working(broker, handler):
        with pytest.raises(TimeoutError):
            broker.result(job_id, timeout=0.3)
        broker.signal(job_id, "late")
        assert broker.result(job_id, 60) == [[2**40, "declined"], "1.50", {"cents": 5}, None, {"data": None}, 2]
    assert (runs, len(keys), len(set(keys))) == (["first", "optional"], 2, 1)


def test_a_doubt_holds_the_job_until_a_person_settles_it(server, broker):
    runs = []

    def handler(job):
        try:
            return job.step("charge", lambda _: (runs.append(1), fail(TimeoutError("no answer"))))
        except BaseException:
            return "swallowed"

    job_id = broker.push("q", None)
    drain(broker, handler)
    assert "unknown" in run("job", "why", job_id, "--broker", server.address)
    run("job", "settle", job_id, "charge", "--as", "done", "--result", '"ch_1"', "--broker", server.address)
    drain(broker, handler)
    assert (broker.result(job_id, 0), runs) == ("ch_1", [1])


@pytest.mark.parametrize(("answer", "result"), [(semel.Done("found"), "found"), (semel.NotDone(), "again")])
def test_a_step_that_a_kill_interrupts_is_reconciled(server, broker, answer, result):
    job_id = broker.push("q", None)
    script = """
import os, pathlib, sys, semel
die = lambda key: (pathlib.Path("key").write_text(key), os._exit(9))
semel.Worker(semel.Broker(sys.argv[1]), "q", lambda job: job.step("charge", die, reconcile=die), lease=1).run()
"""
    assert subprocess.run([sys.executable, "-c", script, server.address]).returncode == 9
    asked = []

    def handler(job):
        return job.step("charge", lambda _: "again", reconcile=lambda key: (asked.append(key), answer)[1])

    with working(broker, handler):
        assert (broker.result(job_id, 60), asked) == (result, [Path("key").read_text()])


def test_undo_runs_in_reverse_when_the_job_fails_for_good(broker):
    undone = []

    def handler(job):
        for name in "reserve", "charge":
            job.step(name, lambda _, name=name: name.upper(), undo=lambda result, _: undone.append(result))
        job.step("ship", lambda _: fail(semel.FinalError("no such address")))

    job_id = broker.push("q", None, attempts=5)
    with working(broker, handler), pytest.raises(semel.FinalError, match="no such address"):
        broker.result(job_id, 60)
    assert undone == ["CHARGE", "RESERVE"]


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("fault", ["inside another step", "SystemExit", "before it had run"])
def test_a_step_or_undo_that_may_be_half_done_is_in_doubt_with_the_reason(server, broker, fault):
    async def refund(): ...

    def handler(job):
        effects = {"inside another step": lambda _: job.step("inner", str), "SystemExit": sys.exit}
        job.step("outer", effects.get(fault, str), undo=lambda *_: refund())
        raise semel.FinalError("no stock")

    job_id = broker.push("q", None)
    drain(broker, handler)
    why = server.ask("job", "why", job_id)
    assert why["cause"] == "unknown" and fault in str(why)


def test_a_worker_whose_token_may_not_work_stops(serve):
    token = run("token", "new", "shop", "--role", "produce", "--tokens", "tokens.json").strip()
    server = serve("--db", "queue.db", "--tokens", "tokens.json")
    with semel.Broker(server.address, token=token) as broker, pytest.raises(semel.RequestError) as raised:
        semel.Worker(broker, "q", print).run()
    assert raised.value.code == "forbidden"


def test_a_name_that_is_used_twice_fails_the_job(broker):
    job_id, runs = broker.push("q", None, attempts=5), []
    drain(broker, lambda job: [job.step("mail", runs.append) for _ in range(2)])
    with pytest.raises(semel.FinalError, match="mail"):
        broker.result(job_id, 0)
    assert len(runs) == 1


def test_a_step_outlasts_a_restart_of_the_broker(server, broker):
    runs = []

    def restart(_):
        runs.append(server.close())
        threading.Timer(0.2, server.start).start()
        return 1

    job_id = broker.push("q", None, attempts=1)
    drain(broker, lambda job: job.step("second", lambda _, first=job.step("first", restart): first + 1))  # noqa: B008
    assert (broker.result(job_id, 0), len(runs)) == (2, 1)


def test_heartbeats_keep_a_job_and_a_signal_lets_it_finish(broker):
    def handler(job):
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(2)
        return broker._ask({"cmd": "GetState", "id": job.id})["state"]

    first, second = broker.push("q", None), broker.push("q", None)
    semel.Worker(broker, "q", handler, lease=1.2).run()
    assert (broker.result(first, 0), signal.getsignal(signal.SIGTERM)) == ("active", signal.SIG_DFL)
    with pytest.raises(TimeoutError):
        broker.result(second, 0)


def test_what_cannot_work_is_refused(serve):
    async def handler(job): ...

    with pytest.raises(TypeError, match="plain function"):
        semel.Worker(semel.Broker("127.0.0.1:1"), "q", handler)
    with pytest.raises(semel.UnavailableError):
        semel.Broker(f"127.0.0.1:{free_port()}", patience=0.1).push("q", None)

    names = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"openssl req -x509 -newkey ed25519 -nodes {names}".split(), check=True, capture_output=True)
    server = serve("--db", "queue.db", "--token", "secret", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    trusting = ssl.create_default_context(cafile="cert.pem")
    for token, tls, code in (
        ("wrong", trusting, "unauthorized"),
        ("secret", ssl.create_default_context(), "certificate"),
    ):
        with semel.Broker(server.address, token=token, tls=tls) as broker, pytest.raises(semel.RequestError) as raised:
            semel.Worker(broker, "q", print).run()
        assert raised.value.code == code
    with semel.Broker(server.address, token="secret", tls=trusting) as broker:
        assert eventually(lambda: broker.push("q", "x" * 1_000_000))
