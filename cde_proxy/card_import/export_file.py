"""An export's plaintext as a stream, decrypted by GnuPG through a pipe. None of it is written anywhere."""

import contextlib
import hashlib
import io
import os
import re
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from typing import IO, Any, BinaryIO, cast

from adapters.settlement import UnreadableFile

BLOCK_BYTES = 1 << 20  # the first reading keeps 32 bytes for each
HEAD_BYTES = 1_024  # room for a mail's few lines above the armour
MAX_PASSPHRASE_BYTES = 1_024  # GnuPG takes 255, and this much fits in any pipe
MAX_STATUS_BYTES = 1 << 20  # a real file gives a dozen lines

# A packet that holds a session key, a marker packet, or ASCII armour.
_OPENPGP = re.compile(rb"[\x84-\x86\x8c\xa8\xc1]|[\xc3\xca][\x00-\x7f]|.*-----BEGIN PGP MESSAGE-----", re.DOTALL)
_GPG = (
    *("gpg", "--batch", "--no-tty", "--status-fd", "2", "--pinentry-mode", "loopback"),
    "--no-options",  # a gpg.conf could waive the integrity check, or have the plaintext written to a file
    "--skip-verify",  # the signer's key is unknown here, which would fail a sound file
    *("--output", "-", "--decrypt"),
)
_STATUS = re.compile(r"^\[GNUPG:\] (\w+) ?(.*)", re.MULTILINE)
_BAD_PASSPHRASE = re.compile(r"^\[GNUPG:\] (?:BAD|MISSING)_PASSPHRASE|^gpg: .*(?:Bad|No) passphrase", re.MULTILINE)
_DAMAGED = "It is damaged or cut short, and fails its integrity check. Download it again, in binary mode."


class ExportFile:
    """Use `verifying` first. Any later reading gives the very bytes that passed, even if the file changes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._digests: list[bytes] = []
        self.size = os.fstat(file.fileno()).st_size
        self.is_encrypted = bool(_OPENPGP.match(os.pread(file.fileno(), HEAD_BYTES, 0)))
        self.passphrase = b""

    @property
    def position(self) -> int:
        """GnuPG shares the descriptor, and so its offset."""
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for block in self._stored_blocks():
            digest.update(block)
        return digest.hexdigest()

    @contextlib.contextmanager
    def verifying(self) -> Iterator[BinaryIO]:
        """Nothing that is read may be acted on until the block has ended without an error."""
        with contextlib.closing(self._noting_digests()) as blocks:
            try:
                yield _stream(blocks)
            except UnreadableFile:
                _exhaust(blocks)  # damage is the better explanation, and shows only at the end
                raise
            _exhaust(blocks)

    @contextlib.contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        with contextlib.closing(self._matching_digests()) as blocks:
            yield _stream(blocks)

    def _noting_digests(self) -> Generator[bytes, None, None]:
        with contextlib.closing(self._plaintext_blocks()) as blocks:
            for block in blocks:
                self._digests.append(hashlib.sha256(block).digest())
                yield block

    def _matching_digests(self) -> Generator[bytes, None, None]:
        with contextlib.closing(self._plaintext_blocks()) as blocks:
            for digest in self._digests:
                if hashlib.sha256(block := next(blocks, b"")).digest() != digest:
                    raise UnreadableFile("It has changed since it was checked.")
                yield block

    def _stored_blocks(self) -> Iterator[bytes]:
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return iter(lambda: os.read(self._file.fileno(), BLOCK_BYTES), b"")

    def _plaintext_blocks(self) -> Generator[bytes, None, None]:
        if not self.is_encrypted:
            yield from self._stored_blocks()
            return
        with tempfile.TemporaryFile() as status, self._start_gpg(status) as gpg:
            try:
                while block := cast(IO[bytes], gpg.stdout).read(BLOCK_BYTES):
                    yield block
                gpg.wait()
            finally:
                gpg.kill()
            status.seek(0)
            _check_decryption(gpg.returncode, status.read(MAX_STATUS_BYTES).decode(errors="replace"))

    def _start_gpg(self, status: IO[bytes]) -> subprocess.Popen[bytes]:
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        passphrase, writing = os.pipe()
        try:
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(self.passphrase[:MAX_PASSPHRASE_BYTES] + b"\n")
            return subprocess.Popen(
                [_GPG[0], "--passphrase-fd", str(passphrase), *_GPG[1:]],
                stdin=self._file,
                stdout=subprocess.PIPE,
                stderr=status,
                pass_fds=[passphrase],
                start_new_session=True,  # or Ctrl-C would end it first, which reads as damage
                env=os.environ | {"LC_ALL": "C"},
            )
        except FileNotFoundError:
            raise UnreadableFile("Decrypting it needs GnuPG. Install the packages gpg and gpg-agent.") from None
        finally:
            os.close(passphrase)


def _check_decryption(exit_status: int, output: str) -> None:
    statuses = dict(_STATUS.findall(output))
    if exit_status == 0 and {"DECRYPTION_OKAY", "GOODMDC"} <= statuses.keys():
        return
    if exit_status == 0 and "PLAINTEXT" in statuses:  # GnuPG also exits with 0 if a file stops in its first packet
        raise UnreadableFile("It is an OpenPGP message, but is not encrypted.")
    if "DECRYPTION_INFO" not in statuses:  # no session key was found
        if _BAD_PASSPHRASE.search(output):
            raise UnreadableFile("The key's passphrase is wrong or missing. Type it, or give --passphrase-file.")
        if "NO_SECKEY" in statuses and "pkdecrypt_failed" not in output:
            key = statuses["NO_SECKEY"]
            raise UnreadableFile(f"It is encrypted to the key {key}, which GnuPG does not have. Check $GNUPGHOME.")
    said = re.findall(r"^gpg: (.+)", output, re.MULTILINE)
    raise UnreadableFile(f"{_DAMAGED} GnuPG says: {said[-1]!a}." if said else _DAMAGED)


def _exhaust(blocks: Iterator[bytes]) -> None:
    for _ in blocks:
        pass


def _stream(blocks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_BlockReader(blocks), BLOCK_BYTES)


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._block.readinto(buffer)):
            self._block = io.BytesIO(next(self._blocks, b""))
            count = self._block.readinto(buffer)
        return count
