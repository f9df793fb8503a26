"""Fetching one large file over a connection that may drop."""

import logging
import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from ssl import SSLError
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from gmnn_scale.progress import Progress

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
PAUSES_SECONDS = (1, 2, 4, 8)  # between attempts that get no further than an earlier one
BLOCK_BYTES = 1 << 20
NETWORK_ERRORS = (URLError, HTTPException, ConnectionError, TimeoutError, SSLError)
PASSING_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class DownloadError(Exception):
    """The server or the network failed. A local failure, such as a full disk, is an OSError."""


class Download:
    """A file that grows across attempts and runs. The caller keeps other processes away."""

    def __init__(self, url: str, file: Path) -> None:
        self.url, self.file = url, file
        self._version_file = file.with_name(f"{file.name}.version")  # of what `file` is a part

    @property
    def fetched(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def finish(self) -> None:
        failures, furthest = 0, self.fetched
        while True:
            try:
                return self._attempt()
            except NETWORK_ERRORS as error:
                if self.fetched > furthest:
                    failures, furthest = 0, self.fetched
                if _is_final(error) or failures == len(PAUSES_SECONDS):
                    raise DownloadError(error) from error
                logger.info("The download stopped (%s). Trying again.", error)
                time.sleep(PAUSES_SECONDS[failures])
                failures += 1

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        self._version_file.unlink(missing_ok=True)

    def _attempt(self) -> None:
        # Asking for the last byte again keeps the range valid when the file is already whole.
        start = max(self.fetched - 1, 0) if self._version_file.exists() else 0
        reply = self._resumed(start) if start else None
        with reply or urlopen(self.url, timeout=TIMEOUT_SECONDS) as reply:
            if reply.status != HTTPStatus.PARTIAL_CONTENT:
                start = 0
                self.discard()
                self._version_file.write_text(_version(reply), encoding="utf-8")
            total = start + (reply.length or 0)
            progress = Progress(f"Downloading {self.url}", total, start)
            with self.file.open("ab") as stream:
                stream.truncate(start)
                while block := reply.read(BLOCK_BYTES):
                    start += stream.write(block)
                    progress.reach(start)
        if start < total:
            raise ConnectionError(f"the connection closed after {start:,} of {total:,} bytes")

    def _resumed(self, start: int) -> HTTPResponse | None:
        """The rest of the file, or all of it if the server ignores ranges. None if it changed."""
        request = Request(self.url, headers={"Range": f"bytes={start}-"})
        try:
            reply = urlopen(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return None
        continues = reply.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        unchanged = _version(reply) == self._version_file.read_text(encoding="utf-8")
        if reply.status != HTTPStatus.PARTIAL_CONTENT or (continues and unchanged):
            return reply
        reply.close()
        return None


def _version(reply: HTTPResponse) -> str:
    headers = reply.headers
    length = headers.get("Content-Range", "").partition("/")[2] or headers["Content-Length"]
    return repr((length, headers["ETag"], headers["Last-Modified"]))


def _is_final(error: Exception) -> bool:
    return isinstance(error, HTTPError) and error.code < 500 and error.code not in PASSING_REFUSALS
