import email
import email.policy
import json
import socket
import subprocess
import time

import semel


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(find, patience=120):
    given_up_at = time.monotonic() + patience
    while not (found := find()):
        assert time.monotonic() < given_up_at, "gave up waiting"
        time.sleep(0.02)
    return found


def run(*arguments):
    ended = subprocess.run([semel.program(), *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def ask(*arguments):
    return json.loads(run(*arguments, "--json"))


class Mailbox:
    def __init__(self, port):
        self.port, self.url, self.mails = port, f"smtp://127.0.0.1:{port}", []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


class Server:
    """`semel serve`, which comes back on the same ports after a kill."""

    def __init__(self, *flags):
        self.address, http = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url = f"http://{http}"
        self.command = [semel.program(), "serve", "--listen", self.address, "--http", http, *flags]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline(), "the server did not start"

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def ask(self, *arguments):
        return ask(*arguments, "--broker", self.address)
