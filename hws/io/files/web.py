"""Reads a file over HTTP. Transient faults are retried, and every answer must be of the version that was planned for.

fsspec keeps the aiohttp session and its thread, and takes the `storage` options. Its own files are not used, since
they neither retry nor show the headers of what they read.
"""

from __future__ import annotations

import asyncio
import io
import re
import time
import zlib
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync
from fsspec.spec import AbstractBufferedFile
from yarl import URL

from hws.errors import InputError
from hws.io.files import versions
from hws.io.files.versions import RemoteVersion
from hws.support import secrets

T = TypeVar("T")

#: The pause before each further try. They start over whenever new bytes have come.
PAUSE_SECONDS: tuple[float, ...] = (0.1, 0.4, 1, 2, 4, 8)
#: A server that has never answered is more likely misspelled than busy.
_PAUSES_FOR_FIRST_CONTACT = 2
_LONGEST_RETRY_AFTER_SECONDS = 120
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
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
        self.loop = self._system.loop
        self._faults = 0
        #: True once the server has answered any request.
        self._has_answered = has_answered

    def version(self) -> RemoteVersion:
        try:
            with closing(self.request("HEAD")) as answer:
                if (version := _version_of(answer)).size is not None:
                    return version
        except _TransientError as fault:
            self.pause_after(fault)
        except InputError:  # A signed address may allow only GET.
            pass
        with closing(self.retried(lambda: self.request("GET"))) as answer:
            return _version_of(answer)

    def sends_ranges(self) -> bool:
        with closing(self.retried(lambda: self.request("GET", range(1, 2)))) as answer:
            return answer.status == 206

    def open(self, version: RemoteVersion, seekable: bool) -> Any:
        return _SeekableFile(self, version) if seekable else io.BufferedReader(_ResponseBody(self, version))

    def request(self, method: str, part: range | None = None) -> _Response:
        options = dict(self._system.kwargs)
        headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
        if part:
            headers["Range"] = f"bytes={part.start}-{part[-1]}"

        async def send() -> aiohttp.ClientResponse:
            session = await self._system.set_session()
            return await session.request(method, _as_given(self._url), headers=headers, **options)

        answer = _Response(self, self.run(send))
        self._has_answered = True
        if answer.status < 300:
            return answer
        answer.close()
        reason = f"the server answers {answer.status} {answer.reason}"
        if answer.status in _TRANSIENT_STATUSES:
            raise _TransientError(reason, _seconds_to_wait(answer.headers.get("Retry-After", "")))
        if answer.status == 416:  # The range is past its end.
            raise versions.changed(self.name)
        raise InputError(f"{self.name}: {reason}")

    def run(self, call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Runs a coroutine function in the session's thread."""
        try:
            return sync(self.loop, call, *arguments)
        except Exception as error:  # `storage` may hold anything, so there is no common base.
            reason = re.sub(r"\w+://[^\s'\"]+", lambda url: secrets.public_url(url[0]), str(error))
            reason = reason or type(error).__name__
            is_transient = isinstance(
                error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | asyncio.TimeoutError
            )
            if is_transient and not isinstance(error, aiohttp.ClientSSLError):
                raise _TransientError(reason) from None
            raise InputError(f"{self.name}: {reason}") from None

    def retried(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                result = attempt()
            except _TransientError as fault:
                self.pause_after(fault)
            else:
                self._faults = 0
                return result

    def pause_after(self, fault: _TransientError) -> None:
        if fault.retry_after > _LONGEST_RETRY_AFTER_SECONDS:
            raise InputError(f"{self.name}: {fault}, and asks to try again in {fault.retry_after:.0f} s") from None
        if self._faults == (len(PAUSE_SECONDS) if self._has_answered else _PAUSES_FOR_FIRST_CONTACT):
            raise InputError(f"{self.name}: {fault} (tried {self._faults + 1} times)") from None
        time.sleep(max(fault.retry_after, PAUSE_SECONDS[self._faults]))
        self._faults += 1


class _Response:
    """An aiohttp response, for use outside its thread."""

    def __init__(self, file: WebFile, response: aiohttp.ClientResponse) -> None:
        self._file, self._response = file, response
        self.status, self.reason, self.headers = response.status, response.reason, response.headers

    def read(self, most: int) -> bytes:
        return self._file.run(self._response.content.read, most)

    def close(self) -> None:
        self._file.loop.call_soon_threadsafe(self._response.release)


class _ResponseBody(io.RawIOBase):
    """A part of the file, or all of it. After a cut connection it goes on where it was."""

    def __init__(self, file: WebFile, version: RemoteVersion, part: range | None = None) -> None:
        self._file, self._version, self._part = file, version, part
        self._answer: _Response | None = None
        #: The number and the CRC-32 of the bytes that were delivered.
        self._count = self._checksum = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(_BLOCK_BYTES), b""))
        if self._part:
            size = min(size, len(self._part) - self._count)
        data = self._file.retried(lambda: self._next(size)) if size else b""
        self._count += len(data)
        if not self._part:
            self._checksum = zlib.crc32(data, self._checksum)
        return data

    def close(self) -> None:
        self._close_response()
        super().close()

    def _next(self, most: int) -> bytes:
        try:
            data = (self._answer or self._request_rest()).read(most)
            if not data and self._count < (len(self._part) if self._part else self._version.size or 0):
                raise _TransientError("the answer ends too soon")
        except _TransientError:
            self._close_response()
            raise
        return data

    def _request_rest(self) -> _Response:
        rest = self._part and self._part[self._count :]
        self._answer = answer = self._file.request("GET", rest)
        if not self._version.agrees_with(_version_of(answer)):
            raise versions.changed(self._file.name)
        if rest and answer.status != 206:  # A cache on the way may send the whole file.
            _checksum_of(answer, rest.start)
        elif not rest and _checksum_of(answer, self._count) != self._checksum:
            raise versions.changed(self._file.name)
        return answer

    def _close_response(self) -> None:
        if self._answer:
            self._answer.close()
        self._answer = None


class _SeekableFile(AbstractBufferedFile):
    """Fetches the ranges that are read."""

    def __init__(self, file: WebFile, version: RemoteVersion) -> None:
        self._file, self._version = file, version
        super().__init__(None, file.name, block_size=_BLOCK_BYTES, cache_type="bytes", size=version.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        if not (part := range(start, min(end, self.size))):
            return b""
        with _ResponseBody(self._file, self._version, part) as body:
            return body.read()


def _as_given(url: str) -> URL:
    """Only what cannot stand in a request is escaped, since a signature covers the rest as it is spelled."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    rest = re.sub(r"[^!-~]+|%(?![0-9A-Fa-f]{2})", lambda found: quote(found[0]), url[len(origin) :])
    return URL(f"{URL(origin)}{rest}", encoded=True)


def _checksum_of(answer: _Response, count: int) -> int:
    """Reads past the next `count` bytes."""
    checksum = 0
    while count and (data := answer.read(min(count, _BLOCK_BYTES))):
        checksum, count = zlib.crc32(data, checksum), count - len(data)
    return checksum


def _version_of(answer: _Response) -> RemoteVersion:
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
