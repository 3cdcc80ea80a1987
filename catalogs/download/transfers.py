"""HTTP requests that wait out a busy server, and go on after a dropped connection."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, BinaryIO

import requests
import smart_open
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, ProtocolError

from bhpop.runtime.errors import DownloadError
from bhpop.runtime.progress import announce

TIMEOUT_SECONDS = 60
# A drop loses at most this much of what had arrived.
CHUNK_BYTES = 2**14


class _AnnouncedRetry(Retry):
    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        cause = f"The server replied {response.status}" if response else "The connection failed"
        announce(f"{cause}; trying again")
        super().sleep(response)


# Waits of 0, 2, 4, 8, 16 and 32 s, unless the server's Retry-After asks for others.
RETRIES = _AnnouncedRetry(
    total=6,
    connect=3,
    backoff_factor=1,
    status_forcelist={429, *range(500, 600)},
    retry_after_max=600,
    raise_on_status=False,
)


@contextmanager
def _session(url: str) -> Iterator[requests.Session]:
    with requests.Session() as session:
        session.headers["User-Agent"] = f"bhpop/{version('bhpop')}"
        session.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=RETRIES))
        try:
            yield session
        except (OSError, HTTPError) as error:
            raise DownloadError(f"{url}: {error}; run the command again to go on") from error


def stated_size(url: str) -> int:
    """The size of a file in bytes, as its server gives it."""
    with _session(url) as session:
        reply = session.head(url, timeout=TIMEOUT_SECONDS, allow_redirects=True)
        reply.raise_for_status()
        return int(reply.headers["Content-Length"])


def transfer(
    url: str,
    target: BinaryIO,
    size: int | None = None,
    show: Callable[[int], object] = lambda held: None,
) -> None:
    """Add to `target` what it lacks of `url`, calling `show` with the bytes that it holds.

    A reply of unknown `size` may change between requests, so it is never resumed.
    """
    retries, furthest = RETRIES, target.seek(0, io.SEEK_END)
    with _session(url) as session:
        while True:
            try:
                return _add_rest(session, url, target, size, show)
            except HTTPError as error:
                # Only drops that gain nothing count towards giving up.
                if target.tell() > furthest:
                    retries, furthest = RETRIES, target.tell()
                retries = retries.increment("GET", url, error=error)
                retries.sleep()


def _add_rest(
    session: requests.Session,
    url: str,
    target: BinaryIO,
    size: int | None,
    show: Callable[[int], object],
) -> None:
    options = {"session": session, "timeout": TIMEOUT_SECONDS, "buffer_size": CHUNK_BYTES}
    source: Any = smart_open.open(url, "rb", compression="disable", transport_params=options)
    with source:
        if size is not None and source.content_length not in (size, -1):
            raise OSError(f"offers {source.content_length:,} bytes, not the {size:,} stated")
        try:
            source.seek(target.tell() if size else 0)
        except io.UnsupportedOperation:
            # This server sends only whole files.
            if source.seekable():
                source.seek(0)
        target.truncate(target.seek(source.tell()))
        while chunk := source.read(CHUNK_BYTES):
            if size is not None and target.tell() + len(chunk) > size:
                target.truncate(0)
                raise OSError(f"sends more than the {size:,} bytes stated")
            target.write(chunk)
            show(target.tell())
    if size is not None and target.tell() < size:
        raise ProtocolError(f"ended after {target.tell():,} of {size:,} bytes")
