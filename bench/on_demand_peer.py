"""The PyPI `typst` binding behind the standard library's web server. `on_demand.py` runs this in its environment.

One warm compiler answers each POST with its PDF. Nothing is stored, so nothing is synced. Prints its port.
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from render_peers import CREATED


def main() -> None:
    import typst

    template = Path(sys.argv[1])
    root = template.parent
    compiler = typst.Compiler(str(template), root=str(root), font_paths=[str(root / "fonts")], ignore_system_fonts=True)
    record = os.open(root / "data.json", os.O_WRONLY | os.O_CREAT)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            os.ftruncate(record, os.pwrite(record, body, 0))
            pdf = compiler.compile(timestamp=CREATED)
            assert isinstance(pdf, bytes)
            self.send_response(201)
            self.send_header("Content-Length", str(len(pdf)))
            self.end_headers()
            self.wfile.write(pdf)

        def log_request(self, code: int | str = "", size: int | str = "") -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"http on 127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
