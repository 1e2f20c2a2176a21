#!/usr/bin/env python3
"""A mail server that keeps nothing, so that a benchmark measures its client. Prints its port, and a dot a message."""

import socketserver

END = b"\r\n.\r\n"


class Session(socketserver.StreamRequestHandler):
    """One connection."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        """Agree to everything."""
        self.wfile.write(b"220 sink\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                tail = b""
                while tail != END:
                    if not (chunk := self.request.recv(1 << 18)):
                        return
                    tail = (tail + chunk[-len(END) :])[-len(END) :]
                print(".", end="", flush=True)
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
