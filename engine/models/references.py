"""The ways in which people name a model on Hugging Face, and whether a file came from there."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from keepwarm.engine.models.naming import model_id

ADDRESS = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/)?(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?::(?P<label>.+)|/(?:tree|blob|resolve)/(?P<revision>\w[\w.-]*)(?:/(?P<path>[^?#]*))?)?"
    r"/?(?:[?#].*)?"
)


class Reference(NamedTuple):
    repository: str
    label: str | None = None  # a quantisation, or a model's id
    revision: str = "main"
    path: str = ""  # of a file, or of the folder to choose in

    def covers(self, file: Path) -> bool:
        """By where our pulls, LM Studio's, llama.cpp's and Hugging Face's own put their files."""
        owner, name = map(re.escape, self.repository.split("/"))
        places = rf"/{owner}/{name}/|/models--{owner}--{name}/|/{owner}_{name}_[^/]*$"
        if not re.search(places, file.as_posix(), re.IGNORECASE):
            return False
        if self.path.lower().endswith(".gguf"):
            return model_id(file.name) == model_id(Path(self.path).name)
        return not self.label or has_label(file.name, self.label)


def has_label(path: str, label: str) -> bool:
    return bool(re.search(rf"(?<![^-._/]){re.escape(label)}(?![^-./])", path, re.IGNORECASE))


def parse_reference(text: str) -> Reference | None:
    """ORG/REPO[:QUANT], an address that was copied from the hub, or FAMILY[:SIZE[:QUANT]]."""
    text = text.strip().removesuffix(":latest")
    if found := ADDRESS.fullmatch(text):
        path = unquote(found["path"] or "").strip("/")
        return Reference(found["repository"], found["label"], found["revision"] or "main", path)
    family, _, tag = text.lower().partition(":")
    size, *label = re.split("[:-]", tag, maxsplit=1)
    sizes = short_names().get(family, {})
    repository = sizes.get(size) if size else next(iter(sizes.values()), None)
    return Reference(repository, next(iter(label), None)) if repository else None


def advice_on_short_names(text: str) -> str:
    if sizes := short_names().get(family := text.lower().partition(":")[0]):
        return f"{family} comes as {', '.join(f'{family}:{size}' for size in sizes)}."
    return f"Write ORG/REPO, ORG/REPO:QUANT, or one of {', '.join(short_names())}."


@cache
def short_names() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("short_names.toml").read_text())
