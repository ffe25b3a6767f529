"""What a model file's name says: the model's id, and which shard of it the file is."""

import re

EXTENSION = re.compile(r"(?<=.)\.[A-Za-z]+$")  # letters only: "qwen2.5-0.5b" has no extension
SHARD = re.compile(r"(?<=.)-(00\d{3})-of-(00\d{3})(?=(\.[A-Za-z]+)?$)")


def model_id(file_name: str) -> str:
    return printable(SHARD.sub("", EXTENSION.sub("", file_name)))


def plain(name: str) -> str:
    """The same for all the ways to write one name."""
    return name.casefold().removesuffix(":latest")


def printable(name: str) -> str:
    """A file's name may hold line breaks, or bytes that are not text."""
    return "".join(letter if letter.isprintable() else "_" for letter in name)


def shard_names(file_name: str) -> list[str]:
    """The names of all the files of the model that this file belongs to, in order."""
    shard = SHARD.search(file_name)
    if shard is None or not 1 <= int(shard[1]) <= int(shard[2]):
        return [file_name]
    before, after = file_name[: shard.start(1)], file_name[shard.end(1) :]
    return [f"{before}{number:05}{after}" for number in range(1, int(shard[2]) + 1)]
