"""Keeping a replayed test from reaching a provider through a client that does not read the variables."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import pytest


def is_local(host: object) -> bool:
    name = (host.decode(errors="replace") if isinstance(host, bytes) else str(host or "")).lower().rstrip(".")
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name in ("", "localhost", socket.gethostname().lower()) or name.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


class NetworkGuard:
    """Refuses connections to other machines, and to the providers and proxies at `urls` on this one."""

    def __init__(self, urls: Iterable[str]) -> None:
        self.ports: set[int] = set()
        #: Each `HOST:PORT` that was refused.
        self.refused: set[str] = set()
        self.add_urls(urls)

    def add_urls(self, urls: Iterable[str]) -> None:
        for url in urls:
            with suppress(ValueError):
                parts = urlsplit(url)
                if parts.hostname and is_local(parts.hostname):
                    self.ports.add(parts.port or (443 if parts.scheme == "https" else 80))

    def allows(self, host: object, port: object) -> bool:
        return is_local(host) and port not in self.ports

    def _check(self, host: object, port: object) -> None:
        if not self.allows(host, port):
            place = f"{host.decode(errors='replace') if isinstance(host, bytes) else host}:{port}"
            self.refused.add(place)
            raise ConnectionRefusedError(f"rollbook: a replayed test is offline, so it cannot reach {place}")

    @contextmanager
    def applied(self) -> Iterator[None]:
        def guarded(connect: Callable[..., Any]) -> Callable[..., Any]:
            def guarded_connect(own: socket.socket, address: Any) -> Any:
                if own.family in (socket.AF_INET, socket.AF_INET6):
                    self._check(address[0], address[1])
                return connect(own, address)

            return guarded_connect

        look_up = socket.getaddrinfo

        def guarded_look_up(host: Any, port: Any, *more: Any, **named: Any) -> Any:
            if not is_local(host):
                self._check(host, port)
            return look_up(host, port, *more, **named)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket.socket, "connect", guarded(socket.socket.connect))
            patch.setattr(socket.socket, "connect_ex", guarded(socket.socket.connect_ex))
            patch.setattr(socket, "getaddrinfo", guarded_look_up)
            yield
