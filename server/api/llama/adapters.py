"""llama-server's routes for a model's LoRA adapters."""

from fastapi import APIRouter, Request

from keepwarm.server.api.common.naming import served_model, served_status
from keepwarm.server.api.common.options import Lora
from keepwarm.server.api.common.routing import JsonListRoute, engine_of
from keepwarm.server.api.common.wire import Many
from keepwarm.server.http.jsontext import Json

router = APIRouter(route_class=JsonListRoute)


@router.get("/lora-adapters")
def list_adapters(http: Request, model: str = "") -> list[Json]:
    adapters = served_status(engine_of(http), model).adapters
    return [{"id": n, "path": a.path.name, "scale": a.scale} for n, a in enumerate(adapters)]


@router.post("/lora-adapters")
def scale_adapters(body: Many[Lora], http: Request, model: str = "") -> Json:
    engine = engine_of(http)
    engine.scale_adapters([(each.id, each.scale) for each in body], served_model(engine, model))
    return {"success": True}
