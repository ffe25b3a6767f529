"""Stored responses. Each record holds its whole conversation, so none depends on another."""

import json
import re
import secrets
from collections.abc import Sequence
from functools import cache

from keepwarm.engine import Engine
from keepwarm.server.api.common.wire import Wire
from keepwarm.server.api.openai.responses.items import InputItem, Item, Reference
from keepwarm.server.http import jsontext, limits
from keepwarm.server.http.errors import ApiError, invalid
from keepwarm.server.http.jsontext import Json

VERSION = 1
RESPONSE_ID = re.compile(r"resp_[0-9a-f]{32}")
ITEM_ID = re.compile(r"[a-z]+_(?P<response>[0-9a-f]{32})_\d+")


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(16)}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It names its response, so that a reference to it needs no record of its own."""
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


class StoredItems(Wire):
    items: list[InputItem]


class ResponseStore:
    """For one request, whose response is deleted with any that it has read. Methods do I/O."""

    def __init__(self, engine: Engine) -> None:
        self._records, self._chain = engine.records, engine.records.chain()

    def put(self, conversation: Sequence[Item], response: Json) -> None:
        items = [item.to_json() for item in conversation]
        record = {"version": VERSION, "input": items, "response": response}
        data, session = jsontext.dump(record).encode(), response["cache"]["session"] or ""
        self._records.put(response["id"], data, session, response["model"], self._chain)

    def response(self, response_id: str) -> Json:
        response: Json = self._record(response_id)["response"]
        return response

    def delete(self, response_id: str) -> None:
        if not (RESPONSE_ID.fullmatch(response_id) and self._records.delete(response_id)):
            raise _not_stored(response_id)

    def conversation(self, previous: str | None, new: Sequence[Item | Reference]) -> list[Item]:
        """All that came before, then the new items with their references looked up."""
        items: list[Item] = []
        if previous:
            record = self._record(previous, "previous_response_id")
            items = _parsed([*record["input"], *record["response"]["output"]])
        if len(items) + len(new) > limits.MESSAGES:
            raise invalid("input", f"the conversation has more than {limits.MESSAGES} items")

        @cache
        def output_of(response_id: str) -> dict[str, Item]:
            output = self._record(response_id, "input")["response"]["output"]
            return dict(zip((item["id"] for item in output), _parsed(output), strict=True))

        def look_up(reference: str) -> Item:
            named = ITEM_ID.fullmatch(reference)
            if not (named and (item := output_of(f"resp_{named['response']}").get(reference))):
                raise _not_stored(reference, "input")
            return item

        return items + [look_up(i.id) if isinstance(i, Reference) else i for i in new]

    def _record(self, response_id: str, param: str | None = None) -> Json:
        data = RESPONSE_ID.fullmatch(response_id) and self._records.get(response_id, self._chain)
        if not data:
            raise _not_stored(response_id, param)
        record: Json = json.loads(data)
        if record["version"] > VERSION:
            raise invalid(param or "id", "a newer keepwarm stored that response. Upgrade this one.")
        return record


def _parsed(items: Sequence[Json]) -> list[Item]:
    stored = StoredItems.model_validate({"items": items}).items
    return [item for item in stored if not isinstance(item, Reference)]


def _not_stored(name: str, param: str | None = None) -> ApiError:
    code = "previous_response_not_found" if param == "previous_response_id" else "not_found"
    causes = "It had `store: false`, or it or its session was deleted, or the disk cap dropped it."
    return ApiError(404, code, f"{name!r} is not stored here. {causes}", param)
