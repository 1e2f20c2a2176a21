"""An aiosmtpd server that wants TLS and a password, and notes what Python's own parser reads in each message."""

import asyncio
import email
import email.policy
import hashlib
import json
import ssl
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult


class Handler:
    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.SMTPUTF8)
        files = {part.get_filename(): part.get_content() for part in message.iter_attachments()}
        received = {
            "to": envelope.rcpt_tos,
            "subject": message["subject"],
            "text": message.get_body().get_content().strip(),
            "attachments": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        }
        Path("received.json").write_text(json.dumps(received))
        return "250 noted"


def check(_server, _session, _envelope, _mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"billing", b"s3cret"), handled=False)


async def main(is_starttls):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("cert.pem", "key.pem")
    options = {"tls_context": tls, "require_starttls": True} if is_starttls else {"auth_require_tls": False}

    def session():
        return SMTP(
            Handler(), hostname="here", enable_SMTPUTF8=True, auth_required=True, authenticator=check, **options
        )

    server = await asyncio.get_running_loop().create_server(session, "127.0.0.1", 0, ssl=None if is_starttls else tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main(sys.argv[1] == "starttls"))
