import pytest

from keepwarm.server.api.anthropic.body import MessagesBody
from keepwarm.server.api.openai.chat.body import ChatBody
from keepwarm.server.api.openai.completions import CompletionBody
from keepwarm.server.api.openai.embeddings import EmbeddingBody
from keepwarm.server.api.openai.responses.body import ResponsesBody
from tests.standins import ROOT

MANUAL = (ROOT / "docs/reference/api.md").read_text()


def names_of(body):
    for name, field in body.model_fields.items():
        yield (
            field.validation_alias.choices[0]
            if hasattr(field.validation_alias, "choices")
            else name
        )


@pytest.mark.parametrize(
    "body", [ChatBody, CompletionBody, EmbeddingBody, MessagesBody, ResponsesBody]
)
def test_the_manual_names_every_field_that_is_honoured_or_refused(body):
    assert [
        name for name in (*names_of(body), *body.ignored, *body.refused) if f"`{name}" not in MANUAL
    ] == []
