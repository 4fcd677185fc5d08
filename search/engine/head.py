"""Finds out in seconds whether a cluster's head is up. `ray.init` takes at least 40 to give up on one."""

import os
import socket

_LAST_PORT = 65535
_WAIT_SECONDS = 8  # to connect, and as long again for an answer
# The head speaks gRPC. So it answers HTTP/2's greeting, which ends in an empty SETTINGS frame, with such a frame.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_FRAME_TYPE, _SETTINGS = slice(3, 4), b"\x04"
_ADVICE = "Check that the head is running, and that this is the address that `ray start --head` printed."


def require_answer(address: str) -> None:
    """Raise `ConnectionError`, with the reason, unless a Ray head could be what answers at `HOST:PORT`."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > _LAST_PORT:
        raise ConnectionError(f"{port!r} is not a port. Give HOST:PORT or `auto`.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _WAIT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                _wait_for_hang_up(connection)
                return
            connection.sendall(_GREETING)
            answer = connection.recv(64)
    except TimeoutError as error:
        raise ConnectionError(f"{address} did not answer in {_WAIT_SECONDS} seconds. {_ADVICE}") from error
    except OSError as error:
        raise ConnectionError(f"{address} can't be reached: {error.strerror}. {_ADVICE}") from error
    if answer[_FRAME_TYPE] != _SETTINGS:
        raise ConnectionError(f"What answers at {address} is not a Ray head. {_ADVICE}")


def _wait_for_hang_up(connection: socket.socket) -> None:
    """A head with TLS tells a stranger nothing, but a live one hangs up when the stranger does."""
    connection.shutdown(socket.SHUT_WR)
    connection.recv(64)
