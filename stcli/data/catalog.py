"""The catalog of public datasets, and the cache of their verified files."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from stcli.data.settings import Kind, SourceSettings
from stcli.errors import InputError, StcliError, suggest_closest_match
from stcli.files import expand_user_path, get_cache_directory, remove_temporary_files, write_atomically
from stcli.process import ProgressCallback, ignore_progress

PROCESSES = (
    "poisson", "poisson_nonstationary", "renewal", "renewal_nonstationary", "self_correcting", "hawkes1", "hawkes2"
)  # fmt: skip
GENERATED: dict[str, Kind] = {"demo_metro": "series", **dict.fromkeys(PROCESSES, "events")}
"""The kind of each synthetic source."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemoteFile:
    """One downloadable file of the catalog entry named `entry`."""

    entry: str
    url: str
    checksum: str
    """sha256:HEX, or git-blob:HEX where only git's id of the file is known."""
    reader_key: str | None = None
    """The key that names this file, if it is an auxiliary file."""

    @property
    def name(self) -> str:
        """The file name."""
        return self.url.rpartition("/")[2]

    @property
    def cache_path(self) -> Path:
        """The path in the cache, whether or not it exists."""
        return get_cache_directory() / self.entry / self.name

    def verify_checksum(self, path: Path) -> bool:
        """Return whether the file at `path` has the expected checksum."""
        algorithm, _, expected = self.checksum.partition(":")
        digest = hashlib.sha256() if algorithm == "sha256" else hashlib.sha1(b"blob %d\0" % path.stat().st_size)
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, lambda: digest).hexdigest() == expected

    def find_copy(self, source: Path) -> Path | None:
        """Return `source`, or a file with the same suffix in that directory, if it has the expected checksum."""
        paths = (
            [source / self.name, *sorted(source.glob(f"*{Path(self.name).suffix}"))] if source.is_dir() else [source]
        )
        return next((path for path in paths if path.is_file() and self.verify_checksum(path)), None)


@dataclass(frozen=True)
class CatalogEntry:
    """A downloadable dataset."""

    name: str
    files: tuple[RemoteFile, ...]
    uctb_name: str | None = None
    """DATASET_CITY."""
    kind: Kind = "series"


@cache
def load_catalog() -> dict[str, CatalogEntry]:
    """Read the entries of catalog.yml, by name."""
    entries: dict[str, CatalogEntry] = {}
    for name, fields in yaml.load(Path(__file__).with_suffix(".yml").read_bytes(), yaml.BaseLoader).items():
        reader_keys = {file: key for key, file in fields.get("reader_keys", {}).items()}
        files = list(entries[fields["extends"]].files) if "extends" in fields else []
        for file, checksum in fields.get("files", {}).items():
            files.append(RemoteFile(name, f"{fields['base_url']}/{file}", checksum, reader_keys.get(file)))
        uctb_name = f"{fields['dataset']}_{fields['city']}" if "city" in fields else None
        entries[name] = CatalogEntry(name, tuple(files), uctb_name, fields.get("kind", "series"))
    return entries


def find_entry(name: str) -> CatalogEntry:
    """Return the entry for a name, which may be written as a data YAML's path."""
    entry = load_catalog().get(re.sub(r"(\.data)?(\.ya?ml)?$", "", Path(name).name.casefold()))
    if entry is None:
        hint = suggest_closest_match(name, load_catalog())
        raise InputError(f"{name} is not in the download catalog.{hint} `stcli list data` shows the names.")
    return entry


def get_source_kind(name: str) -> Kind:
    """Return the kind of a synthetic source or a catalog entry."""
    return GENERATED.get(name) or find_entry(name).kind


def find_uctb_entry(dataset: str | None, city: str | None) -> CatalogEntry:
    """Return the entry for UCTB's `dataset` and `city`."""
    requested = "_".join(filter(None, (dataset, city)))
    for entry in load_catalog().values():
        if entry.uctb_name and entry.uctb_name.casefold() == requested.casefold():
            return entry
    raise InputError(
        f"dataset:{dataset or 'null'} with city:{city or 'null'} is not in the download catalog.\n"
        f"If you have the file, add -p file:PATH/{requested}.pkl."
    )


def fetch_entry(entry: CatalogEntry, progress: ProgressCallback = ignore_progress) -> list[Path]:
    """Return the entry's cached files. Fetch absent or corrupt ones from STCLI_MIRROR, or else from their URL."""
    for file in entry.files:
        if not _is_cached(file):
            with _lock_cache_file(file):
                if not _is_cached(file):  # another command may have fetched it meanwhile
                    _fetch_file(file, progress)
    return [file.cache_path for file in entry.files]


def import_local_file(entry: CatalogEntry, source: Path) -> list[Path]:
    """Cache a local file, or the entry's files from a directory. They may have any names."""
    if not source.exists():
        raise InputError(f"--from {source}: there is no such file or directory.")
    matching = {file: path for file in entry.files if (path := file.find_copy(source))}
    if not matching:
        expected = "; ".join(f"{file.url} ({file.checksum})" for file in entry.files)
        raise InputError(f"{source} does not match the checksum of {entry.name}. Expected {expected}.")
    for file, path in matching.items():
        with _lock_cache_file(file):
            _store_file(file, path, ignore_progress)
    absent = [file.name for file in entry.files if not file.cache_path.is_file()]
    if absent:
        log.warning(f"{entry.name} also needs {', '.join(absent)}.")
    return [file.cache_path for file in matching]


def _is_cached(file: RemoteFile) -> bool:
    return file.cache_path.is_file() and file.verify_checksum(file.cache_path)


@contextmanager
def _lock_cache_file(file: RemoteFile) -> Iterator[None]:
    from filelock import FileLock  # a slow import

    lock_path = file.cache_path.with_name(f"{file.name}.lock")
    with FileLock(lock_path):
        try:
            remove_temporary_files(file.cache_path)
            yield
        finally:
            with suppress(OSError):  # waiting processes then lock a new file
                lock_path.unlink()


def _fetch_file(file: RemoteFile, progress: ProgressCallback) -> None:
    failures = []
    for location in _iter_locations(file):
        try:
            _store_file(file, location, progress)
        except OSError as error:  # the errors of `requests` are among these
            failures.append(f"  {location}: {error}")
        else:
            log.info(f"Fetched {file.name} from {location}")
            return
    hint = f"Get the file another way, then run: stcli download {file.entry} --from FILE"
    raise StcliError("\n".join([f"Could not fetch {file.name}.", *failures, hint]))


def _iter_locations(file: RemoteFile) -> Iterator[str | Path]:
    """Yield the locations in STCLI_MIRROR, then a renamed copy in its directory, and then the URL."""
    locations = _list_mirror_locations(file)
    yield from locations
    if locations and isinstance(locations[0], Path):
        with suppress(OSError):  # another file in the mirror is unreadable
            yield from filter(None, [file.find_copy(locations[0].parent)])
    yield file.url


def _list_mirror_locations(file: RemoteFile) -> list[str | Path]:
    """Return the URLs or paths of `file` in STCLI_MIRROR: NAME, RELEASE/NAME (5_minutes/...) and ENTRY/NAME."""
    mirror = os.environ.get("STCLI_MIRROR")
    if not mirror:
        return []
    names = [file.name, "/".join(file.url.split("/")[-2:]), f"{file.entry}/{file.name}"]
    if mirror.lower().startswith(("http://", "https://")):
        return [f"{mirror.rstrip('/')}/{name}" for name in names]
    if not re.match(r"file:|\w{2,}://", mirror, re.IGNORECASE):
        return [expand_user_path(mirror) / name for name in names]
    try:
        return [Path.from_uri(mirror) / name for name in names]
    except ValueError as error:
        expected = "a directory, a file:///ABSOLUTE/PATH URL or an http(s) URL"
        raise InputError(f"STCLI_MIRROR must be {expected}, got {mirror}.") from error


def _store_file(file: RemoteFile, location: str | Path, progress: ProgressCallback) -> None:
    """Cache `file` from `location`, which is a local `Path` or an http(s) URL."""
    with write_atomically(file.cache_path) as temporary_path:
        if isinstance(location, Path):
            shutil.copyfile(location, temporary_path)
        else:
            from stcli.data.download import download_url  # it imports requests

            download_url(location, temporary_path, file.name, progress)
        if not file.verify_checksum(temporary_path):
            raise OSError(f"wrong checksum, expected {file.checksum}")


def fetch_source_files(name: str, source: SourceSettings, progress: ProgressCallback) -> list[Path]:
    """Return the source's files, downloaded if necessary; none for synthetic data."""
    if source.file:
        return [source.file]
    if source.source is None:
        raise InputError(f"{name} names no data. Set file, source, or dataset and city.")
    return [] if source.source in GENERATED else fetch_entry(find_entry(source.source), progress)
