"""A proxy on loopback that delays every byte, as a network between two machines does."""

import contextlib
import multiprocessing
import socket
import time
from collections.abc import Iterator
from queue import SimpleQueue
from threading import Thread


@contextlib.contextmanager
def proxy(target: tuple[str, int], delay_ms: float) -> Iterator[int]:
    """Yield a port that leads to `target`, `delay_ms` later in each direction, with no limit on bandwidth.

    It has a process of its own, so that the load's Python code cannot hold it up.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, target, delay_ms / 1000))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, target: tuple[str, int], delay: float) -> None:
    while True:
        ends = [listener.accept()[0], socket.create_connection(target)]
        for source, sink in (ends, ends[::-1]):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            on_the_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
            Thread(target=_receive, args=(source, on_the_way, delay), daemon=True).start()
            Thread(target=_deliver, args=(sink, on_the_way), daemon=True).start()


def _receive(source: socket.socket, on_the_way: SimpleQueue[tuple[float, bytes]], delay: float) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 18):
            on_the_way.put((time.perf_counter() + delay, chunk))
    on_the_way.put((time.perf_counter() + delay, b""))


def _deliver(sink: socket.socket, on_the_way: SimpleQueue[tuple[float, bytes]]) -> None:
    with contextlib.suppress(OSError):
        while True:
            due, chunk = on_the_way.get()
            if (wait := due - time.perf_counter()) > 0:
                time.sleep(wait)
            if not chunk:
                sink.shutdown(socket.SHUT_WR)
                return
            sink.sendall(chunk)
