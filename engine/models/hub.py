"""List and download the files of a Hugging Face repository."""

import hashlib
import logging
import os
import re
import shutil
import ssl
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from tqdm import tqdm

from keepwarm.engine.models.stores import folder_from, hugging_face_home
from keepwarm.engine.types.errors import EngineError, NotFoundError
from keepwarm.engine.types.units import format_size

log = logging.getLogger("keepwarm.pull")

RETRY_DELAYS = (0, 1, 4)  # seconds; the count starts again whenever bytes have arrived
MAX_PAGES = 100
LONGEST_WAIT, MOST_WAITS = 300, 3  # the hub counts requests over five minutes
LARGEST_UNRANGED = 50 * 10**9  # the hub sends no larger file without a Range
# The hub chooses these names and we write to them, so none may leave its folder or hide in it.
SAFE_NAME = r"\w[\w.+=,()\[\]@ -]{0,199}"
SAFE_PATH = re.compile(f"{SAFE_NAME}(/{SAFE_NAME})*")


class HubError(EngineError):
    """The hub cannot be reached, or what it sent is wrong."""


class RefusedError(HubError, NotFoundError):
    """The repository does not exist, or is not open to this user."""


@dataclass(frozen=True)
class RemoteFile:
    path: str
    size: int
    digest: str  # a SHA-256 if the file is in LFS, or else its Git blob id
    in_lfs: bool

    def matches(self, local: Path) -> bool:
        if not local.is_file() or local.stat().st_size != self.size:
            return False
        start = hashlib.sha256() if self.in_lfs else hashlib.sha1(b"blob %d\0" % self.size)
        with local.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest() == self.digest


class Repository(AbstractContextManager["Repository"]):
    def __init__(self, name: str, revision: str = "main") -> None:
        self.name, self.revision = name, revision
        self.on_bytes: Callable[[RemoteFile, int], None] = lambda *_: None  # how many it now has
        self.endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._waits = 0
        headers = {"Accept-Encoding": "identity"}
        if token := os.environ.get("HF_TOKEN", "").strip() or saved_token():
            if not (token.isascii() and token.isprintable()):
                raise HubError(
                    "HF_TOKEN, or the token that `hf auth login` saved, holds characters that no "
                    "token has. Set it again."
                )
            headers["Authorization"] = f"Bearer {token}"
        # httpx drops the Authorization header when a redirect leads to another origin.
        self.client = httpx.Client(
            headers=headers, follow_redirects=True, timeout=60, verify=certificates()
        )

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def files(self) -> dict[str, RemoteFile]:
        try:
            files = [remote_file(entry) for entry in self.entries() if entry["type"] == "file"]
            return {file.path: file for file in files if SAFE_PATH.fullmatch(file.path)}
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise HubError(
                f"Cannot reach {self.endpoint} ({error}). Check the network and HF_ENDPOINT."
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise HubError(
                f"{self.endpoint} did not send a list of files. Check the network and HF_ENDPOINT."
            ) from error

    def entries(self) -> list[Any]:
        url = httpx.URL(
            f"{self.endpoint}/api/models/{self.name}/tree/{self.revision}?recursive=true"
        )
        entries: list[Any] = []
        for _ in range(MAX_PAGES):
            response = self.client.get(url)
            while self.has_waited_out(response):
                response = self.client.get(url)
            self.check(response)
            entries += response.json()
            if "next" not in response.links:
                return entries
            # Only the cursor: the link's host is not to be trusted with the token.
            url = url.copy_with(query=httpx.URL(response.links["next"]["url"]).query)
        raise HubError(f"{self.name} has too many files to list. Download the model by hand.")

    def download(self, file: RemoteFile, target: Path) -> None:
        """Make `target` a verified copy of `file`, going on from any earlier attempt."""
        if file.matches(target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        part = target.with_name(f".{target.name}.part")
        part.touch()
        require_space(target.parent, file.size - part.stat().st_size)
        resumed = part.stat().st_size > 0
        self.complete(file, part)
        if file.matches(part):
            part.replace(target)
            return
        part.unlink()
        if not resumed:
            raise HubError(f"{file.path} arrived damaged: its hash is wrong. Pull it again.")
        log.info("The earlier part of %s is stale, so the download starts again", file.path)
        self.download(file, target)

    def complete(self, file: RemoteFile, part: Path) -> None:
        delays = iter(RETRY_DELAYS)
        furthest = part.stat().st_size
        while part.stat().st_size < file.size:
            try:
                self.fetch_rest(file, part)
                cause = "the hub sent too few bytes"
            except httpx.HTTPError as error:
                cause = str(error)
            if part.stat().st_size > furthest:
                delays, furthest = iter(RETRY_DELAYS), part.stat().st_size
            if (delay := next(delays, None)) is None:
                raise HubError(
                    f"The download of {file.path} stopped ({cause}). Pull again to resume it."
                )
            time.sleep(delay)

    def fetch_rest(self, file: RemoteFile, part: Path) -> None:
        url = f"{self.endpoint}/{self.name}/resolve/{self.revision}/{quote(file.path)}"
        start = part.stat().st_size
        headers = {"Range": f"bytes={start}-"} if start or file.size > LARGEST_UNRANGED else {}
        with self.client.stream("GET", url, headers=headers) as response, part.open("r+b") as out:
            if self.has_waited_out(response):
                return
            self.check(response)
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                start = 0
            out.seek(start)
            with tqdm(
                desc=Path(file.path).name,
                initial=start,
                total=file.size,
                unit="B",
                unit_scale=True,
                delay=0.5,
                mininterval=0.5,
            ) as progress:
                for chunk in response.iter_bytes():
                    progress.update(out.write(chunk))
                    self.on_bytes(file, out.tell())
                    if out.tell() > file.size:
                        return

    def has_waited_out(self, response: httpx.Response) -> bool:
        """A limit on the rate of requests, for as long as the hub says."""
        if response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
            return False
        told = re.search(r"\bt\s*=\s*(\d{1,9})", response.headers.get("ratelimit", ""))
        told = told or re.fullmatch(r"(\d{1,9})", response.headers.get("retry-after", ""))
        seconds, self._waits = int(told[1]) if told else 1, self._waits + 1
        if seconds > LONGEST_WAIT or self._waits > MOST_WAITS:
            raise HubError(
                f"The hub is limiting this address's requests. Pull again in {seconds} s, "
                "or set HF_TOKEN, which raises the limit."
            )
        log.warning("The hub is limiting requests, so the pull goes on in %d s.", seconds + 1)
        time.sleep(seconds + 1)
        return True

    def check(self, response: httpx.Response) -> None:
        status = response.status_code
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise RefusedError(
                f"The hub refused {self.name} (HTTP {status}). "
                "Check the name, and set HF_TOKEN if the repository is private or gated."
            )
        if not response.is_success:
            raise httpx.HTTPError(f"HTTP {status}")


@cache
def certificates() -> ssl.SSLContext:
    """Reading them takes longer than many a request."""
    return httpx.create_ssl_context()


def saved_token() -> str:
    with suppress(OSError, UnicodeError):
        return (folder_from("HF_TOKEN_PATH") or hugging_face_home() / "token").read_text().strip()
    return ""


def remote_file(entry: Any) -> RemoteFile:
    stored = entry.get("lfs") or entry
    return RemoteFile(entry["path"], int(stored["size"]), stored["oid"], stored is not entry)


def require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise HubError(
            f"The model needs {format_size(needed)} more in {folder}, which has "
            f"{format_size(free)} free. Make room, or choose another folder with --models."
        )
