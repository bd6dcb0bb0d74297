"""A loopback TCP proxy that drops connections on demand."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from typing import Self

POSTGRES_COMMIT = b"threadkeep_commit"
DYNAMODB_COMMIT = b"TransactWriteItems"


class Proxy:
    """`with Proxy(server.port) as proxy:`, then connect to `proxy.port` or `proxy.route(url)`."""

    def __init__(self, target_port: int) -> None:
        self.lost_replies = 0
        self._down = False
        self._target_port = target_port
        self._clients: set[socket.socket] = set()
        self._marker: bytes | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._relay)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()

    def route(self, url: str) -> str:
        """The target's URL, changed to pass through this proxy."""
        return url.replace(f"127.0.0.1:{self._target_port}", f"127.0.0.1:{self.port}")

    def drop_connections(self) -> None:
        """Cut every open connection, as a load balancer does to idle ones."""
        for client in list(self._clients):
            with suppress(OSError):  # It has just closed by itself.
                client.shutdown(socket.SHUT_RDWR)

    def go_down(self) -> None:
        """Cut every connection, and each new one as it comes."""
        self._down = True
        self.drop_connections()

    def drop_reply_to(self, marker: bytes) -> None:
        """Forward the next request that holds `marker`, and cut the connection as the reply comes.

        `lost_replies` counts the times that this has happened.
        """
        self._marker = marker

    def _claims(self, data: bytes) -> bool:
        with self._lock:
            if self._marker is None or self._marker not in data:
                return False
            self._marker = None
            return True

    def _relay(self, client: socket.socket, address, listener) -> None:
        self._clients.add(client)
        if self._down:
            self._clients.discard(client)
            return
        doomed = False
        # When either side goes away, so does the other.
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self._target_port)) as server,
        ):
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    break
                if source is client:
                    doomed = doomed or self._claims(data)
                    server.sendall(data)
                elif doomed:
                    self.lost_replies += 1
                    break
                else:
                    client.sendall(data)
        self._clients.discard(client)
