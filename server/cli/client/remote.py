"""The server that owns a state folder, reached over HTTP, with the methods of its engine."""

import math
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar
from urllib.parse import quote

import httpx

from keepwarm.engine import ContextLengthError, Event, ModelError, ModelInfo, NotFoundError, Request
from keepwarm.engine.types.status import DiskUsage, ModelStatus, RequestStatus, Saved, Session
from keepwarm.server.cli.client.chunks import body_of, events_of
from keepwarm.server.cli.common import CommandError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")

ERRORS = {
    "context_length_exceeded": ContextLengthError,
    "model_not_found": NotFoundError,
    "model_unusable": ModelError,
}
TIMEOUT = 120  # seconds


class Remote:
    def __init__(self, address: str, key: str) -> None:
        self.address = address
        self.headers = {b"Authorization": os.fsencode(f"Bearer {key}")}

    # A command asks for each listing once, however much it wants to know of it.

    @cached_property
    def listed_models(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/v1/models", params={"all": True})["data"])

    @cached_property
    def listed_sessions(self) -> dict[str, Any]:
        return dict(self.call("GET", "/v1/sessions"))

    def stream(self, request: Request) -> Generator[Event, None, None]:
        # Nothing is sent while a model loads, which has no limit.
        body = body_of(request)
        with self.request("POST", "/v1/chat/completions", json=body, timeout=None) as response:
            yield from events_of(response.iter_lines())

    def models(self) -> list[ModelStatus]:
        return list(map(model_from, self.listed_models))

    def model(self, name: str | None = None) -> ModelStatus:
        if name is not None:
            vars(self).pop("listed_models", None)  # it may just have been pulled
            return model_from(self.call("GET", model_route(name)))
        for entry in self.listed_models:
            if entry["default"]:
                return model_from(entry)
        raise CommandError("Name a chat model. `keepwarm models` shows what there is.")

    def loaded(self) -> list[ModelStatus]:
        """From /health, which the server does not log."""
        now = {entry["id"]: entry for entry in self.call("GET", "/health")["models"]}
        return [
            replace(model, state=entry["state"], progress=entry["progress"])
            for model in self.models()
            if (entry := now.get(model.info.id))
        ]

    def load(self, model: str) -> None:
        self.call("POST", f"{model_route(model)}/load", timeout=None)

    def unload(self, model: str, *, force: bool = False) -> None:
        self.call("POST", f"{model_route(model)}/unload", params={"force": force}, timeout=None)

    def keep_loaded(self, model: str, seconds: float) -> None:
        body = {"model": model, "keep_alive": -1 if seconds == math.inf else seconds}
        self.call("POST", "/api/chat", json=body, timeout=None)

    def shown(self, model: str) -> dict[str, Any]:
        return dict(self.call("POST", "/api/show", json={"model": model}))

    def copy_model(self, model: str, name: str) -> None:
        self.call("POST", "/api/copy", json={"source": model, "destination": name})

    def delete_model(self, model: str) -> None:
        self.call("DELETE", model_route(model), timeout=None)

    def sessions(self) -> list[Session]:
        return [record_from(Session, entry) for entry in self.listed_sessions["data"]]

    def disk_usage(self) -> DiskUsage:
        return record_from(DiskUsage, self.listed_sessions["disk"])

    def saved(self) -> Saved:
        return record_from(Saved, self.listed_sessions["saved"])

    def delete_session(self, session_id: str) -> None:
        self.call("DELETE", session_route(session_id))

    def delete_sessions(self, model: str | None = None) -> None:
        self.call("DELETE", "/v1/sessions", params={} if model is None else {"model": model})

    def pin_session(self, session_id: str, pinned: bool) -> None:
        self.call("PATCH", session_route(session_id), json={"pinned": pinned})

    def export_session(self, session_id: str) -> Iterator[bytes]:
        with self.request("GET", f"{session_route(session_id)}/export") as response:
            yield from response.iter_bytes()

    def import_session(self, file: BinaryIO) -> Session:
        return record_from(Session, self.call("POST", "/v1/sessions/import", content=file))

    def call(self, method: str, route: str, **body: Any) -> Any:
        with self.request(method, route, **body) as response:
            return response.read() and response.json()

    @contextmanager
    def request(
        self, method: str, route: str, timeout: float | None = TIMEOUT, **body: Any
    ) -> Iterator[httpx.Response]:
        try:
            # The server is on this machine, so no proxy is to see the key or the conversations.
            with httpx.stream(
                method,
                self.address + route,
                headers=self.headers,
                timeout=timeout,
                trust_env=False,
                verify=False,  # plain HTTP: this only saves loading the certificates
                **body,
            ) as response:
                if response.status_code == HTTPStatus.UNAUTHORIZED:
                    raise CommandError("The running server has its own key. Give it as --api-key.")
                if not response.is_success:
                    response.read()
                    if isinstance(refusal := response.json()["error"], str):  # in Ollama's API
                        raise CommandError(refusal)
                    raise ERRORS.get(refusal["code"], CommandError)(refusal["message"])
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError) as error:
            raise CommandError(
                f"The server at {self.address}, which has the state folder, did not answer "
                f"({error}). Check that it is running, and try again."
            ) from error


def session_route(session_id: str) -> str:
    """An id of "" or "." would make this the route of all sessions."""
    if not session_id.strip("./"):
        raise CommandError(f"No session has the id {session_id!r}. See `keepwarm sessions`.")
    return "/v1/sessions/" + quote(session_id, safe="")


def model_route(name: str) -> str:
    """A dot is escaped too, or ".." would lead to another route."""
    return "/v1/models/" + quote(os.fsencode(name), safe="").replace("..", "%2E%2E")


def model_from(entry: dict[str, Any]) -> ModelStatus:
    info = record_from(ModelInfo, entry | {"files": (), "modified": entry["created"]})
    running = [record_from(RequestStatus, each) for each in entry.get("running", ())]
    modalities = entry.get("input_modalities", [])[1:]
    return record_from(
        ModelStatus, entry | {"info": info, "modalities": modalities, "running": running}
    )


def record_from(kind: type[Record], entry: dict[str, Any]) -> Record:
    return kind(**{field.name: entry[field.name] for field in fields(kind) if field.name in entry})
