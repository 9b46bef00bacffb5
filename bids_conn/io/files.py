"""Read and write whole files, with errors that say what to do."""

import hashlib
import io
import json
import os
import shlex
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from isal import igzip, isal_zlib

from bids_conn.errors import DataError, MissingInputError, UnfetchedError
from bids_conn.runtime import limits
from bids_conn.runtime.folders import write_bytes

#: What reading a damaged or cut gzip stream raises.
GZIP_ERRORS: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, zlib.error, isal_zlib.error)
#: The most memory that a byte of a file takes: as text, in JSON, and in a line of short cells.
_TEXT_COPIES, _JSON_COPIES, _LINE_COPIES = 4, 30, 60


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text."""
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def first_present(paths: Iterable[Path]) -> Path | None:
    """Return the first path that is there. A dangling link is: reading it says how to fetch it."""
    return next(filter(os.path.lexists, paths), None)


def is_unfetched(path: Path) -> bool:
    """Tell DataLad's stand-in for a file: a dangling link or, once unlocked, a short pointer."""
    if path.is_symlink() and not path.exists():
        return True
    with suppress(OSError):
        return path.stat().st_size < 1024 and path.read_bytes().startswith(b"/annex/objects/")
    return False


def fetch_command(paths: Iterable[Path]) -> str:
    """Return the command that gets the content of DataLad's files."""
    return shlex.join(["datalad", "get", *map(str, paths)])


def require_file(path: Path) -> None:
    """Raise unless ``path`` is a file whose content is there."""
    if is_unfetched(path):
        raise UnfetchedError(
            f"{path} stands for content that has not been fetched. Run: {fetch_command([path])}"
        )
    if path.is_file():
        return
    cause = "is a folder, not a file" if path.is_dir() else "does not exist"
    raise MissingInputError(f"{path} {cause}. Check the path.")


@contextmanager
def reading_as(path: Path, kind: str, remedy: str = "Copy it again.") -> Iterator[None]:
    """Turn what a library raises for a damaged file into a message that names the file."""
    require_file(path)
    try:
        yield
    except MemoryError:
        raise
    # SciPy, HDF5 and nibabel raise nearly every class of exception, and bare ones too.
    except Exception as error:
        raise DataError(f"{path} cannot be read as {kind} ({error}). {remedy}") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object."""
    text = read_bytes(path, _JSON_COPIES)
    try:
        content = json.loads(text)
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}). Mend or restore it.") from error
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold a JSON object, in braces. Mend or restore it.")
    return content


def verify(path: Path, recorded: str | None, remedy: str) -> None:
    """Refuse a file that differs from its recorded checksum, if it has one."""
    require_file(path)
    if recorded and checksum(path) != recorded:
        raise DataError(
            f"{path} is not the file that bids-conn wrote: it was edited, damaged or replaced. "
            f"{remedy}"
        )


def checksum(path: Path) -> str:
    """Return a file's SHA-256."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_bytes(path: Path, copies: int = _TEXT_COPIES) -> bytes:
    """Read a whole file, gzipped or not, within the size limit and if memory holds the copies."""
    content = bytearray()
    with open_bytes(path) as stream:
        while chunk := stream.read(2**20):
            content += chunk
            check_table_size(path, len(content))
            limits.check_table_memory(path, copies * len(content))
    return bytes(content)


def read_start(path: Path, size: int = 512) -> bytes:
    """Read a file's first bytes, decompressed."""
    with open_bytes(path) as stream:
        return stream.read(size)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, gzipped or not, and turn what reading it raises into a message."""
    require_file(path)
    try:
        with path.open("rb") as file:
            yield igzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except GZIP_ERRORS as error:
        raise DataError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    except OSError as error:
        raise MissingInputError(
            f"{path} cannot be read ({error.strerror}). Check its permissions."
        ) from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, gzipped or not, to read it line by line. A line too long is refused."""
    with open_bytes(path) as stream:
        checked = io.BufferedReader(_CheckedText(path, stream))
        try:
            yield io.TextIOWrapper(checked, "utf-8-sig")
        except UnicodeDecodeError as error:
            raise _not_utf_8(path) from error


class _CheckedText(io.RawIOBase):
    """A stream that ends in a message before a line that is too long has been gathered."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path, self.stream, self.line_length = path, stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.stream.read(len(buffer))
        if b"\0" in chunk:
            raise _not_utf_8(self.path)
        line_end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        self.line_length = len(chunk) + (self.line_length if line_end < 0 else -line_end - 1)
        if self.line_length > limits.MAX_LINE_BYTES:
            raise DataError(
                f"{self.path} has a line of more than {limits.MAX_LINE_BYTES // 2**20} MiB, the "
                "limit for a line. Check that it is the right file."
            )
        limits.check_table_memory(self.path, _LINE_COPIES * self.line_length)
        buffer[: len(chunk)] = chunk
        return len(chunk)


def read_text(path: Path) -> str:
    """Read UTF-8 text, gzipped or not."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise _not_utf_8(path)
    return normalised(text)


def _not_utf_8(path: Path) -> DataError:
    return DataError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').")


def normalised(text: str) -> str:
    """Make names that look alike be alike, wherever they were typed."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def check_table_size(path: Path, size: int) -> None:
    """Refuse a table of more bytes than the limit."""
    if size > limits.MAX_TABLE_BYTES:
        raise DataError(
            f"{path} holds more than {limits.MAX_TABLE_BYTES // 2**20} MiB, the limit for a "
            "table. Check that it is the right file."
        )


def size_of(path: Path) -> int:
    """Return a file's size in bytes, or 0 if it is not there yet."""
    return path.stat().st_size if path.exists() else 0
