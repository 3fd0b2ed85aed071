"""Download one URL to a file, with urllib3's retry policy."""

import logging
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import MaxRetryError

from stcli.process import ProgressCallback

TIMEOUT_SECONDS = 30
CHUNK_SIZE = 1 << 16

log = logging.getLogger(__name__)


class _LoggingRetry(Retry):
    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        """Log the cause before the delay, which Retry-After can extend to `retry_after_max`."""
        attempt = self.history[-1]
        cause = f"HTTP {attempt.status}" if attempt.status else type(attempt.error).__name__
        log.info(f"Retrying the download after {cause}")
        super().sleep(response)


RETRY_POLICY = _LoggingRetry(
    total=5,
    connect=2,  # fail fast without a network
    other=2,  # TLS errors
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.5,
    retry_after_max=300,
    raise_on_status=False,
)


def download_url(url: str, target: Path, label: str, progress: ProgressCallback) -> None:
    """Write the decoded body of `url` to `target`. Raise `OSError` on a permanent error or exhausted retries."""
    retry: Retry = RETRY_POLICY
    while True:
        with requests.Session() as session:
            adapter = HTTPAdapter(max_retries=retry)
            session.mount("http://", adapter)
            session.mount("https://", adapter)
            with session.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                try:
                    _write_body(response, target, label, progress)
                    return
                except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
                    # The adapter retries only until the headers arrive, so a truncated body is counted here.
                    retry = _count_failure(response.raw.retries or retry, url, error)
        retry.sleep()


def _count_failure(retry: Retry, url: str, error: requests.RequestException) -> Retry:
    """Return `retry` with one attempt fewer, or raise `error` if none is left."""
    try:
        return retry.increment("GET", url, error=error.args[0])
    except MaxRetryError:
        raise error from None


def _write_body(response: requests.Response, target: Path, label: str, progress: ProgressCallback) -> None:
    """Report progress in transferred bytes, since Content-Length is the size before decompression."""
    content_length = response.raw.length_remaining or 0
    with target.open("wb") as stream:
        for chunk in response.iter_content(CHUNK_SIZE):
            stream.write(chunk)
            progress(label, response.raw.tell() if content_length else stream.tell(), content_length)
