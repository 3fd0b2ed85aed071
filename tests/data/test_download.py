import gzip
import hashlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from stcli.config.layers import list_configs
from stcli.data.catalog import CatalogEntry, RemoteFile, fetch_entry, find_uctb_entry, load_catalog
from stcli.data.download import RETRY_POLICY

CONTENT = b"hello\n"
LARGE_CONTENT = CONTENT * 100_000
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
GIT_BLOB = "git-blob:ce013625030ba8dba906f756967f9e9ca394464a"  # what `git hash-object` prints


class Handler(BaseHTTPRequestHandler):
    """A handler that responds by the first path segment, after one fault of `server.faults` per request."""

    def do_GET(self):
        self.server.requests.append(self.path)
        mode = self.server.faults.pop(0) if self.server.faults else self.path.split("/")[1]
        match mode:
            case "good":
                self.send_body(200, CONTENT)
            case "wrong":
                self.send_body(200, b"other\n")
            case "gzip":
                self.send_body(200, gzip.compress(LARGE_CONTENT), {"Content-Encoding": "gzip"})
            case "truncated":
                self.send_body(200, CONTENT[:3], {"Content-Length": len(CONTENT)})
            case "truncated_chunk":
                self.send_body(200, b"6\r\nhel", {"Transfer-Encoding": "chunked"})
            case "disconnect":
                self.close_connection = True
            case (status, headers):
                self.send_body(status, b"", headers)
            case _:
                self.send_error(404)

    def send_body(self, status, body, headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.faults = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """Record urllib3's delays in place of sleeping."""
    delays = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=delays.append, time=time.time))
    return delays


@pytest.fixture
def publish(monkeypatch):
    entries = {}
    monkeypatch.setattr("stcli.data.catalog.load_catalog", lambda: entries)

    def add_entry(base_url, checksum=SHA256, name="city"):
        entries[name] = CatalogEntry(name, (RemoteFile(name, f"{base_url}/City.zip", checksum),))

    return add_entry


def read_cached_files():
    return [path.read_bytes() for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("checksum", [SHA256, GIT_BLOB])
def test_download_fetches_once_and_again_if_corrupt(cli, server, publish, checksum):
    publish(f"{server.url}/good", checksum)
    path = Path(cli("download", "city").out.strip())
    assert cli("download", "CITY").code == 0
    assert (path.read_bytes(), len(server.requests)) == (CONTENT, 1)
    path.write_bytes(b"corrupt")
    assert cli("download", "city").code == 0
    assert read_cached_files() == [CONTENT]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("absent", "404"), ("truncated", "IncompleteRead"), ("wrong", "checksum"), ("offline", "refused")],
)
def test_download_failure_names_url_and_caches_nothing(cli, server, publish, fault, message):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/x" if fault == "offline" else f"{server.url}/{fault}"
        publish(url)
        result = cli("download", "city")
    assert result.code == 1
    assert all(text in result.err for text in (f"{url}/City.zip", message, "stcli download city --from"))
    assert read_cached_files() == []


@pytest.mark.parametrize(
    "fault", [(429, {}), (500, {}), (503, {}), "disconnect", "truncated", "truncated_chunk"], ids=str
)
def test_download_retries_transient_fault_with_backoff(cli, server, publish, retry_delays, fault):
    publish(f"{server.url}/good")
    server.faults = [fault] * 3
    result = cli("download", "city")
    assert (result.code, read_cached_files(), len(server.requests)) == (0, [CONTENT], 4)
    assert retry_delays == [1, 2]
    assert result.err.count("Retrying") == 3


@pytest.mark.parametrize(("status", "retry_after", "expected"), [(429, 7, 7), (503, 7, 7), (429, 86400, 300)])
def test_download_waits_for_retry_after(cli, server, publish, retry_delays, status, retry_after, expected):
    publish(f"{server.url}/good")
    server.faults = [(status, {"Retry-After": retry_after})]
    assert cli("download", "city").code == 0
    assert retry_delays == [expected]


def test_download_shares_one_retry_limit_between_fault_types(cli, server, publish):
    publish(f"{server.url}/good")
    server.faults = ["truncated", (503, {})] * 10
    result = cli("download", "city")
    assert (result.code, read_cached_files(), len(server.requests)) == (1, [], 1 + RETRY_POLICY.total)
    assert "503" in result.err


@pytest.mark.parametrize("mode", ["absent", "wrong"])
def test_download_does_not_retry_permanent_fault(cli, server, publish, mode):
    publish(f"{server.url}/{mode}")
    assert (cli("download", "city").code, len(server.requests)) == (1, 1)


def test_fetch_entry_gzip_progress_counts_compressed_bytes(server):
    file = RemoteFile("city", f"{server.url}/gzip/City.zip", f"sha256:{hashlib.sha256(LARGE_CONTENT).hexdigest()}")
    reports = []
    fetch_entry(CatalogEntry("city", (file,)), lambda label, done, total: reports.append((done, total)))
    assert read_cached_files() == [LARGE_CONTENT]
    assert max(reports) == reports[-1] == (len(gzip.compress(LARGE_CONTENT)),) * 2


@pytest.mark.parametrize("prefix", ["file://", "file://localhost", "FILE://", "file:"])
def test_download_file_url_mirror_sends_no_request(cli, server, publish, monkeypatch, prefix):
    publish(f"{server.url}/good")
    directory = Path("my mirror #1").resolve()
    directory.mkdir()
    (directory / "City.zip").write_bytes(CONTENT)
    monkeypatch.setenv("STCLI_MIRROR", f"{prefix}{directory.as_uri().removeprefix('file://')}/")
    assert cli("download", "city").code == 0
    assert (read_cached_files(), server.requests) == ([CONTENT], [])


@pytest.mark.parametrize("mirror", ["ftp://127.0.0.1/data", "file:relative/data"])
def test_download_unsupported_mirror_url_fails_without_request(cli, server, publish, monkeypatch, mirror):
    publish(f"{server.url}/good")
    monkeypatch.setenv("STCLI_MIRROR", mirror)
    result = cli("download", "city")
    assert (result.code, server.requests) == (2, [])
    assert "STCLI_MIRROR" in result.err


def test_download_mirror_url_is_tried_first(cli, server, publish, monkeypatch):
    publish(f"{server.url}/absent")
    monkeypatch.setenv("STCLI_MIRROR", f"{server.url}/good/")
    assert cli("download", "city").code == 0
    assert server.requests == ["/good/City.zip"]


def test_download_mirror_directory_selects_release_by_checksum(cli, server, publish, monkeypatch):
    publish(f"{server.url}/absent/5_minutes")
    Path("mirror/5_minutes").mkdir(parents=True)
    Path("mirror/City.zip").write_bytes(b"the hourly release")
    Path("mirror/5_minutes/City.zip").write_bytes(CONTENT)
    monkeypatch.setenv("STCLI_MIRROR", "mirror")
    assert cli("download", "city").code == 0
    assert (read_cached_files(), server.requests) == ([CONTENT], [])


def test_download_absent_from_mirror_falls_back_to_url(cli, server, publish, monkeypatch):
    publish(f"{server.url}/good")
    monkeypatch.setenv("STCLI_MIRROR", "empty")
    assert cli("download", "city").code == 0
    assert read_cached_files() == [CONTENT]


def test_download_from_local_file_requires_checksum(cli, server, publish):
    publish(f"{server.url}/absent")
    Path("renamed.zip").write_bytes(b"other")
    assert (cli("download", "city", "--from", "renamed.zip").code, read_cached_files()) == (2, [])
    Path("renamed.zip").write_bytes(CONTENT)
    assert (cli("download", "city", "--from", "renamed.zip").code, read_cached_files()) == (0, [CONTENT])
    assert server.requests == []


def test_download_all_continues_after_failure(cli, server, publish):
    publish(f"{server.url}/absent", name="first")
    publish(f"{server.url}/good", name="second")
    result = cli("download", "--all")
    assert (result.code, read_cached_files()) == (1, [CONTENT])
    assert "Not downloaded: first" in result.err


def test_download_json_lists_paths_and_errors(cli, server, publish):
    publish(f"{server.url}/absent", name="first")
    publish(f"{server.url}/good", name="second")
    result = cli("download", "--all", "--json")
    first, second = json.loads(result.out)
    assert (result.code, first["paths"], second["name"], second["error"]) == (1, [], "second", None)
    assert server.url in first["error"]
    assert Path(*second["paths"]).read_bytes() == CONTENT
    assert json.loads(cli("download", "first", "--json").out) == [first]


def test_find_uctb_entry_selects_finest_release_with_config():
    assert find_uctb_entry("bike", "nyc").name == "bike_nyc_5min"
    assert {name for name, entry in load_catalog().items() if entry.uctb_name} <= set(list_configs("data"))


def test_catalog_checksums_match_real_files(real_data):
    local_files = [
        file for entry in load_catalog().values() for file in entry.files if (real_data / file.name).is_file()
    ]
    assert local_files
    assert {file.name for file in local_files if file.verify_checksum(real_data / file.name)} == {
        file.name for file in local_files
    }


def test_fetch_entry_concurrent_calls_download_once_and_remove_temporary_file(server):
    file = RemoteFile("city", f"{server.url}/good/City.zip", SHA256)
    file.cache_path.parent.mkdir(parents=True)
    file.cache_path.with_name(".0123abcd.City.zip").write_bytes(CONTENT[:2])
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(fetch_entry, [CatalogEntry("city", (file,))] * 8)) == [[file.cache_path]] * 8
    assert (read_cached_files(), len(server.requests)) == ([CONTENT], 1)


def test_fetch_entry_finds_renamed_file_in_mirror_by_checksum(server, monkeypatch):
    Path("mirror").mkdir()
    Path("mirror/edges.csv").write_bytes(b"other")
    Path("mirror/renamed.csv").write_bytes(CONTENT)
    monkeypatch.setenv("STCLI_MIRROR", "mirror")
    (path,) = fetch_entry(CatalogEntry("city", (RemoteFile("city", f"{server.url}/good/edges.csv", SHA256),)))
    assert (path.read_bytes(), server.requests) == (CONTENT, [])
