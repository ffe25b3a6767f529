"""The ways in which people name a model on Hugging Face, and whether a file came from there."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from keepwarm.engine.models.companions import family_of
from keepwarm.engine.models.naming import model_id

ADDRESS = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/)?(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?::(?P<label>.+)|/(?:tree|blob|resolve)/(?P<revision>\w[\w.-]*)(?:/(?P<path>[^?#]*))?)?"
    r"/?(?:[?#].*)?"
)
OLLAMAS_LIBRARY = re.compile(r"^(?:(?:https?://)?(?:ollama\.com|registry\.ollama\.ai)/)?library/")
QUANTIZATION = re.compile(
    r"(?<![^-._/:])(?:ud-)?(?:[it]?q\d(?:_\w{1,3}){0,2}|b?fp?\d\d|mxfp4)(?![^-./])", re.IGNORECASE
)


class Reference(NamedTuple):
    repository: str
    label: str | None = None  # a quantisation, or a model's id
    revision: str = "main"
    path: str = ""  # of a file, or of the folder to choose in

    def names(self, model: str) -> bool:
        """Whether that id is of this model, wherever its file came from."""
        family = family_of(self.repository.partition("/")[2] + ".gguf")
        ids = model, model.partition("_")[2]  # some begin with their maker's name
        is_labelled = not self.label or has_label(model, self.label)
        return is_labelled and any(family_of(f"{each}.gguf") == family for each in ids)

    def covers(self, file: Path) -> bool:
        """By where our pulls, LM Studio's, llama.cpp's and Hugging Face's own put their files."""
        owner, name = map(re.escape, self.repository.split("/"))
        snapshot = rf"/models--{owner}--{name}/snapshots/[^/]+"
        places = rf"/{owner}/{name}(?=/)|{snapshot}|/{owner}_{name}_(?!.*/)"
        if not (place := re.search(places, file.as_posix(), re.IGNORECASE)):
            return False
        inside = PurePosixPath(file.as_posix()[place.end() :].lstrip("/"))
        if self.path.lower().endswith(".gguf"):
            wanted = PurePosixPath(self.path)
            return (inside.parent, model_id(inside.name)) == (wanted.parent, model_id(wanted.name))
        is_labelled = not self.label or has_label(str(inside), self.label)
        return is_labelled and inside.is_relative_to(self.path)


def has_label(path: str, label: str) -> bool:
    return bool(re.search(rf"(?<![^-._/]){re.escape(label)}(?![^-./])", path, re.IGNORECASE))


def parse_reference(text: str) -> Reference | None:
    """ORG/REPO[:QUANT], an address that was copied from the hub, or FAMILY[:TAG]."""
    text = OLLAMAS_LIBRARY.sub("", text.strip()).removesuffix(":latest")
    if found := ADDRESS.fullmatch(text):
        path = unquote(found["path"] or "").strip("/")
        return Reference(found["repository"], found["label"], found["revision"] or "main", path)
    family, _, tag = text.lower().partition(":")
    # As in llama3.2:3b-instruct-fp16. Each word before the quantisation must be true of the model.
    label = found[0] if (found := QUANTIZATION.search(tag)) else ""
    if not tag.endswith(label):
        return None
    wanted = words_in(tag.removesuffix(label))
    for size, repository in short_names().get(family, {}).items():
        if wanted <= words_in(f"{size}-{repository.partition('/')[2]}"):
            return Reference(repository, re.sub("^fp", "f", label) or None)
    return None


def words_in(tag: str) -> set[str]:
    return {"instruct" if word == "it" else word for word in re.findall("[^-:]+", tag.lower())}


def short_names_of(file: Path, quantization: str) -> Iterator[str]:
    """Those of the repository that it came from: first without its quantisation, then with it."""
    place = str(file).lower()
    for family, sizes in short_names().items():
        for size, repository in sizes.items():
            if repository.lower().partition("/")[2] in place and Reference(repository).covers(file):
                yield from (f"{family}:{size}", f"{family}:{size}-{quantization.lower()}")


def listed_name(text: str) -> str:
    """As Ollama lists a model that was pulled by this name. Empty for what it would not pull."""
    text = text.strip()
    if not re.fullmatch(r"(hf\.co/[\w.-]+/)?[\w.-]+(:[\w.-]+)?", text):
        return ""
    return text if ":" in text else f"{text}:latest"


def references_in(text: str) -> list[Reference]:
    """A family without a size stands for any of its sizes, and first of all for its default."""
    if sizes := short_names().get(text.strip().lower().removesuffix(":latest")):
        return list(map(Reference, sizes.values()))
    return list(filter(None, [parse_reference(text)]))


def spelt_out(text: str) -> list[Reference]:
    """What a name that we have no repository for, such as qwen2.5:7b, is called in a file."""
    name, label = text.replace(":", "-"), QUANTIZATION.search(text)
    return [Reference(f"/{name}{end}", label and label[0]) for end in ("", "-instruct", "-it")]


def advice_on_sizes(text: str) -> str:
    sizes = short_names().get(family := text.lower().partition(":")[0], {})
    return f"{family} comes as {', '.join(f'{family}:{size}' for size in sizes)}" if sizes else ""


def advice_on_short_names(text: str) -> str:
    usual = f"Write ORG/REPO, ORG/REPO:QUANT, or one of {', '.join(short_names())}"
    return f"{advice_on_sizes(text) or usual}."


@cache
def short_names() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("short_names.toml").read_text())
