"""Every failure as an HTTP error, in OpenAI's shape, or Anthropic's or Ollama's on their routes."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from keepwarm.engine.types import errors
from keepwarm.server.http.jsontext import Json, JsonResponse
from keepwarm.server.http.log import note

ENGINE_ERRORS: Mapping[type, tuple[int, str]] = {
    errors.InvalidRequestError: (400, "invalid_request"),
    errors.ContextLengthError: (400, "context_length_exceeded"),
    errors.ModelError: (400, "model_unusable"),
    errors.NotFoundError: (404, "not_found"),
    errors.BusyError: (429, "queue_full"),
    errors.InsufficientMemoryError: (503, "insufficient_memory"),
    errors.WorkerError: (503, "worker_failed"),
    errors.StoppedError: (410, "model_stopped"),  # the SDKs retry a 409 or any 5xx
    errors.StateError: (507, "state_unwritable"),
    errors.EngineError: (500, "server_error"),
}
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param

    def for_client(self, http: Request) -> Json:
        if is_ollamas(http):
            return {"error": self.message}
        if http.scope["path"].startswith("/v1/messages"):
            # Anthropic's clients know an overlong prompt by these words, and compact it.
            opening = "prompt is too long: " if self.code == "context_length_exceeded" else ""
            kind = self._type(on_our_side="api_error")
            return {"type": "error", "error": {"type": kind, "message": opening + self.message}}
        detail = {"message": self.message, "param": self.param, "code": self.code}
        return {"error": detail | {"type": self._type(on_our_side="server_error")}}

    def for_log(self) -> str:
        """A refusal's message may quote the prompt, so only a failure's is logged."""
        if self.status >= 500:
            return f"{self.code}: {self.message}"
        return f"{self.code} ({self.param})" if self.param else self.code

    def _type(self, on_our_side: str) -> str:
        if self.status >= 500:
            return on_our_side
        return ERROR_TYPES.get(self.status, "invalid_request_error")


def is_ollamas(http: Request) -> bool:
    return bool(http.scope["path"].startswith("/api/"))


EXPECTED = (ApiError, errors.EngineError, RequestValidationError, HTTPException, ClientDisconnect)


def invalid(param: str | None, problem: str) -> ApiError:
    return ApiError(400, "invalid_request", f"{param or 'The body'}: {problem}", param)


def needs_key(why: str) -> ApiError:
    problem = f"{why} The key is missing or wrong."
    where = "`keepwarm key` prints it on the server's machine; with --api-key, it is that one."
    how = "Send it as 'Authorization: Bearer KEY' or as 'x-api-key: KEY'."
    return ApiError(401, "invalid_api_key", f"{problem} {where} {how}")


def from_engine(error: errors.EngineError) -> ApiError:
    if isinstance(error, errors.NotOwnerError):
        return needs_key(error.message)
    status, code = next(ENGINE_ERRORS[k] for k in type(error).__mro__ if k in ENGINE_ERRORS)
    if status == 404 and error.param == "model":
        code = "model_not_found"
    return ApiError(status, code, error.message, error.param)


async def error_response(http: Request, exception: Exception) -> Response:
    if isinstance(exception, ClientDisconnect):
        return Response(status_code=400)  # the client has gone, so nobody reads this
    error = noted(http, exception)
    own_headers = exception.headers if isinstance(exception, HTTPException) else None
    headers = own_headers or HEADERS.get(error.status)
    return JsonResponse(error.for_client(http), error.status, headers)


def noted(http: Request, exception: Exception) -> ApiError:
    """What the client is told of a failure. The request's line in the log gets it too."""
    match exception:
        case ApiError():
            error = exception
        case errors.EngineError():
            error = from_engine(exception)
        case RequestValidationError():
            error = _from_validation(exception)
        case HTTPException():
            problem = f"There is no route {http.method} {http.scope['path']}."
            remedy = "OpenAI clients need a base URL that ends in /v1, and others one without."
            error = ApiError(exception.status_code, "unknown_route", f"{problem} {remedy}")
        case _:
            problem = "keepwarm failed on this request. Its log has the cause."
            error = ApiError(500, "server_error", problem)
    note(http, error.for_log())
    return error


def _from_validation(exception: RequestValidationError) -> ApiError:
    """A union fails once for each of its forms. The one that got furthest is the one meant."""
    faults = [(_path(fault, exception.body), fault) for fault in exception.errors()]
    path, fault = max(faults, key=lambda f: (len(f[0]), not f[1]["type"].endswith("_type")))
    param = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return invalid(param.removeprefix(".") or None, fault["msg"].removeprefix("Value error, "))


def _path(fault: Json, body: Any) -> Sequence[str | int]:
    """Where in the request a fault lies, without the names of union forms that pydantic adds."""
    place, *steps = fault["loc"]
    if place != "body":
        return list(steps)
    absent = steps[-1:] if fault["type"] == "missing" else ()
    path = []
    for step in steps[: len(steps) - len(absent)]:
        in_list = isinstance(body, list) and isinstance(step, int)
        if in_list or (isinstance(body, dict) and step in body):
            path.append(step)
            body = body[step]
    return [*path, *absent]
