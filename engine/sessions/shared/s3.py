"""A shared store in a bucket. boto3 finds the keys and the endpoint, as for any AWS client."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError
from botocore.handlers import add_expect_header

from keepwarm.engine.sessions.shared.objects import Object
from keepwarm.engine.state.files import Data
from keepwarm.engine.types.errors import StateError

MOST_DELETED = 1000  # by one request
CONFIG = Config(
    connect_timeout=3,
    read_timeout=10,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    # Objects have checksums of their own, and many servers lack the newer ones of AWS.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
ADVICE = (
    "Check that the bucket exists, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
    "AWS_ENDPOINT_URL, or AWS_PROFILE."
)


class Bucket:
    def __init__(self, url: str, version: str) -> None:
        self._url = url
        self._bucket, *folders = url.partition("://")[2].split("/")
        self._root = "".join(f"{folder}/" for folder in [*folders, version] if folder)
        try:
            self._client = boto3.Session().client("s3", config=CONFIG)
        except (BotoCoreError, ValueError) as error:
            raise self._refusal(error) from error
        # "Expect: 100-continue" costs a round trip. After an empty PUT with it, the connection's
        # next PUT to SeaweedFS hangs.
        self._client.meta.events.unregister("before-call.s3", add_expect_header)

    def check(self) -> None:
        with as_os_error():
            try:
                self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._root, MaxKeys=1)
            except (ConnectionError, HTTPClientError):
                raise
            except BotoCoreError as error:
                raise self._refusal(error) from error
            except ClientError as error:
                if status_of(error) in (301, 400, 401, 403, 404):
                    raise self._refusal(error) from error
                raise

    def under(self, folder: str, after: str = "") -> Iterator[Object]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=self._root + folder, StartAfter=after and self._root + after
        )
        with as_os_error():
            for page in pages:
                for each in page.get("Contents", ()):
                    key = each["Key"].removeprefix(self._root)
                    yield Object(key, each["Size"], each["LastModified"].timestamp())

    def get(self, key: str, most: int) -> bytes | None:
        with as_os_error():
            try:
                answer = self._client.get_object(Bucket=self._bucket, Key=self._root + key)
            except self._client.exceptions.NoSuchKey:
                return None
            with (body := answer["Body"]):
                return body.read(most if answer["ContentLength"] > most else None)

    def put(self, key: str, chunks: Sequence[Data] = ()) -> None:
        with as_os_error():
            self._client.put_object(
                Bucket=self._bucket, Key=self._root + key, Body=b"".join(chunks)
            )

    def delete(self, keys: Iterable[str]) -> None:
        left = iter(keys)
        while batch := list(islice(left, MOST_DELETED)):
            with as_os_error():
                answer = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._root + key} for key in batch], "Quiet": True},
                )
            if refused := answer.get("Errors"):
                raise OSError(f"it refused to delete an object: {refused[0].get('Code')}")

    def _refusal(self, error: Exception) -> StateError:
        cause = " ".join(str(error).split()).rstrip(".")
        return StateError(f"The shared store {self._url} cannot be used: {cause}. {ADVICE}")


def status_of(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


@contextmanager
def as_os_error() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise OSError(str(error)) from error
