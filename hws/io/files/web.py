"""Reads a file over HTTP. Transient faults are retried, and every answer must be of the version that was planned for.

fsspec keeps the aiohttp session and its thread, and takes the `storage` options. Its own files are not used, since
they neither retry nor show the headers of what they read.
"""

from __future__ import annotations

import asyncio
import functools
import re
import sys
import time
import zlib
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from hws.errors import InputError
from hws.io.files import versions
from hws.io.files.versions import RemoteVersion
from hws.messages import secrets

T = TypeVar("T")

#: The pause before each further try. They start over whenever new bytes have come.
PAUSE_SECONDS: tuple[float, ...] = (0.1, 0.4, 1, 2, 4, 8)
#: A server that has never answered is more likely misspelled than busy.
_PAUSES_FOR_FIRST_CONTACT = 2
_LONGEST_RETRY_AFTER_SECONDS = 120
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_ERRORS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, asyncio.TimeoutError)
_BLOCK_BYTES = 4 << 20
#: A stream may take any time, as long as it moves.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)


class _TransientError(Exception):
    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class WebFile:
    def __init__(self, url: str, storage: dict[str, Any] | None, *, has_answered: bool) -> None:
        self.name = secrets.public_url(url)
        self._url = url
        options = storage or {}
        session = {
            "auto_decompress": not self.name.lower().endswith(".gz"),  # Some servers call it compressed in transit.
            "trust_env": True,
            "requote_redirect_url": False,
            "timeout": _TIMEOUT,
            **options.get("client_kwargs", {}),
        }
        self._system = fsspec.filesystem("http", **{**options, "client_kwargs": session})
        self._faults = 0
        #: True once the server has answered any request.
        self._has_answered = has_answered

    def version(self) -> RemoteVersion:
        try:
            with self._answer("HEAD") as answer:
                if (version := _version_of(answer)).size is not None:
                    return version
        except _TransientError as fault:
            self._pause_after(fault)
        except InputError:  # A signed address may allow only GET.
            pass
        return _version_of(self._first_answer())

    def sends_ranges(self) -> bool:
        return self._first_answer(range(1, 2)).status == 206

    def _first_answer(self, part: range | None = None) -> aiohttp.ClientResponse:
        """Without its body."""
        while True:
            try:
                with self._answer("GET", part) as answer:
                    self._faults = 0
                    return answer
            except _TransientError as fault:
                self._pause_after(fault)

    def body(self, version: RemoteVersion, part: range | None = None) -> Generator[bytes]:
        """A part of the file, or all of it. After a cut connection it goes on where it was."""
        count = checksum = 0
        while True:
            try:
                with self._answer("GET", part and part[count:]) as answer:
                    if not version.agrees_with(_version_of(answer)):
                        raise versions.changed(self.name)
                    # Even if a range was asked for, a cache on the way may send the whole file.
                    before = 0 if answer.status == 206 else (part.start if part else 0) + count
                    again = functools.reduce(lambda crc, data: zlib.crc32(data, crc), self._data(answer, before), 0)
                    if not part and again != checksum:
                        raise versions.changed(self.name)
                    for data in self._data(answer, len(part) - count if part else sys.maxsize):
                        count, self._faults = count + len(data), 0
                        checksum = 0 if part else zlib.crc32(data, checksum)
                        yield data
                if count >= (len(part) if part else version.size or 0):
                    return
                raise _TransientError("the answer ends too soon")
            except _TransientError as fault:
                self._pause_after(fault)

    def _data(self, answer: aiohttp.ClientResponse, most: int) -> Iterator[bytes]:
        while most and (data := self._run(answer.content.read, min(most, _BLOCK_BYTES))):
            most -= len(data)
            yield data

    @contextmanager
    def _answer(self, method: str, part: range | None = None) -> Iterator[aiohttp.ClientResponse]:
        options = dict(self._system.kwargs)
        headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
        if part:
            headers["Range"] = f"bytes={part.start}-{part[-1]}"

        async def send() -> aiohttp.ClientResponse:
            session = await self._system.set_session()
            return await session.request(method, _as_given(self._url), headers=headers, **options)

        answer, self._has_answered = self._run(send), True
        try:
            reason = f"the server answers {answer.status} {answer.reason}"
            if answer.status in _TRANSIENT_STATUSES:
                raise _TransientError(reason, _seconds_to_wait(answer.headers.get("Retry-After", "")))
            if answer.status >= 300:  # 416 says that the range is past the file's end.
                raise versions.changed(self.name) if answer.status == 416 else InputError(f"{self.name}: {reason}")
            yield answer
        finally:
            self._system.loop.call_soon_threadsafe(answer.release)

    def _run(self, call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Runs a coroutine function in the session's thread."""
        try:
            return sync(self._system.loop, call, *arguments)
        except Exception as error:  # `storage` may hold anything, so there is no common base.
            reason = re.sub(r"\w+://[^\s'\"]+", lambda url: secrets.public_url(url[0]), str(error))
            reason = reason or type(error).__name__
            if isinstance(error, _TRANSIENT_ERRORS) and not isinstance(error, aiohttp.ClientSSLError):
                raise _TransientError(reason) from None
            raise InputError(f"{self.name}: {reason}") from None

    def _pause_after(self, fault: _TransientError) -> None:
        if fault.retry_after > _LONGEST_RETRY_AFTER_SECONDS:
            raise InputError(f"{self.name}: {fault}, and asks to try again in {fault.retry_after:.0f} s") from None
        if self._faults == (len(PAUSE_SECONDS) if self._has_answered else _PAUSES_FOR_FIRST_CONTACT):
            raise InputError(f"{self.name}: {fault} (tried {self._faults + 1} times)") from None
        time.sleep(max(fault.retry_after, PAUSE_SECONDS[self._faults]))
        self._faults += 1


def _as_given(url: str) -> URL:
    """Only what cannot stand in a request is escaped, since a signature covers the rest as it is spelled."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    rest = re.sub(r"[^!-~]+|%(?![0-9A-Fa-f]{2})", lambda found: quote(found[0]), url[len(origin) :])
    return URL(f"{URL(origin)}{rest}", encoded=True)


def _version_of(answer: aiohttp.ClientResponse) -> RemoteVersion:
    headers = answer.headers
    size = headers.get("Content-Range" if answer.status == 206 else "Content-Length", "").rpartition("/")[2]
    has_size = size.isdecimal() and headers.get("Content-Encoding", "") in ("", "identity")
    # What is made anew for each request has no length, and its time is the request's.
    names = ("ETag", "Last-Modified") if has_size or answer.status == 206 else ("ETag",)
    return RemoteVersion(int(size) if has_size else None, {name: headers[name] for name in names if headers.get(name)})


def _seconds_to_wait(retry_after: str) -> float:
    """The header is a number of seconds, or a date."""
    with suppress(ValueError):
        if retry_after.isdecimal():
            return int(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
