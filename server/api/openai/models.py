"""The models: list, look at, load and unload."""

from contextlib import suppress
from dataclasses import asdict

from fastapi import APIRouter, Request

from keepwarm.engine import Engine, EngineError, ModelError, ModelStatus, NotFoundError
from keepwarm.engine.types.model_info import RUNNABLE
from keepwarm.server.api.common.routing import engine_of
from keepwarm.server.api.common.waiting import waits_for_model
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.jsontext import Json

OF_THE_FILE = (
    *("id", "kind", "architecture", "quantization", "parameters", "size"),
    *("trained_context", "problem", "owner", "short_name", "copies"),
)
OF_THE_PROCESS = (
    "context",
    "state",
    "progress",
    "backend",
    "threads",
    "pid",
    "requests",
    "unloads_in",
)

router = APIRouter()


@router.get("/v1/models")
@router.get("/models")
def list_models(http: Request, all: bool = False) -> Json:
    engine = engine_of(http)
    # Clients offer every listed model to the user, so projectors and broken files stay out.
    usable = [model for model in engine.models() if all or model.info.kind in RUNNABLE]
    default = _default_id(engine)
    data = [_describe(http, model, default) for model in usable]
    # Zed reads `architecture` as llama-server's object, and fails on our string.
    if http.scope["path"] == "/models" or http.headers.get("user-agent", "").startswith("Zed/"):
        for model in data:
            inputs = model["input_modalities"]
            model["architecture"] = {"input_modalities": inputs, "output_modalities": ["text"]}
    return {"object": "list", "data": data}


@router.get("/v1/models/{name:path}")
def get_model(name: str, http: Request) -> Json:
    engine = engine_of(http)
    return _describe(http, engine.model(name), _default_id(engine))


@router.post("/v1/models/{name:path}/load")
@waits_for_model
def load_model(name: str, http: Request) -> Json:
    engine_of(http).load(name)
    return get_model(name, http)


@router.post("/v1/models/{name:path}/unload")
@waits_for_model
def unload_model(name: str, http: Request, force: bool = False) -> Json:
    engine = engine_of(http)
    model = engine.model(name)
    engine.unload(name, force=force)
    with suppress(NotFoundError, ModelError):  # its file may have been deleted or damaged
        return get_model(name, http)
    return _describe(http, ModelStatus(model.info, model.context), None)


@router.delete("/v1/models/{name:path}")
@waits_for_model
def delete_model(name: str, http: Request) -> Json:
    deleted = engine_of(http).delete_model(name, is_owner=is_owner(http))
    return {"id": deleted, "object": "model", "deleted": True}


def _default_id(engine: Engine) -> str | None:
    with suppress(EngineError):
        return engine.model().info.id
    return None


def _describe(http: Request, model: ModelStatus, default: str | None) -> Json:
    info = model.info
    hidden = {} if is_owner(http) else {"label": ""}  # it has a chat's first words
    return {
        **{name: getattr(info, name) for name in OF_THE_FILE},
        **{name: getattr(model, name) for name in OF_THE_PROCESS},
        "object": "model",
        "created": int(info.modified),
        "owned_by": "keepwarm",
        "input_modalities": ["text", *model.modalities],
        "context_length": model.context,
        "meta": {
            "n_ctx": model.context,
            "n_ctx_train": info.trained_context,
            "n_vocab": info.vocabulary,
            "n_embd": info.width,
            "n_params": info.parameters,
            "size": info.size,
        },
        "running": [asdict(reply) | hidden for reply in model.running],
        "needless_misses": model.needless_misses,
        "default": info.id == default,
    }
