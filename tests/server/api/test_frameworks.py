"""Agent frameworks with only their base URL and model set: a tool call, and then a typed answer."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pydantic
import pytest
from openai import AsyncOpenAI

from tests.real_models import smollm2
from tests.serving import serve

# So small a model would go on calling. With this, it calls only when it must.
RELUCTANT = {"logit_bias": {"<": -100}}


class Verdict(pydantic.BaseModel):
    sky: Literal["sunny", "rainy"]
    confidence: Annotated[float, pydantic.Field(ge=0, le=1)]


def run(work):
    """Playwright, if it has run, holds this thread's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def get_weather(city: Literal["Lyon", "Oslo"]) -> str:
    """The forecast for a city."""
    return "sunny"


@pytest.fixture(scope="module")
def base_url():
    with serve(smollm2(), args=["--temperature", 0, "--max-tokens", 200]) as server:
        yield f"{server.url}/v1"


def test_the_agents_sdk(base_url):
    import agents  # slow to import

    agents.set_tracing_disabled(True)  # it would send traces to OpenAI
    agent = agents.Agent(
        name="Forecaster",
        model=agents.OpenAIResponsesModel(
            "gpt-4.1", AsyncOpenAI(base_url=base_url, api_key="none")
        ),
        tools=[agents.function_tool(get_weather)],
        output_type=Verdict,
        model_settings=agents.ModelSettings(tool_choice="required", extra_body=RELUCTANT),
    )
    result = run(agents.Runner.run(agent, "What is the weather in Lyon?"))
    assert "tool_call_output_item" in [item.type for item in result.new_items]
    assert isinstance(result.final_output, Verdict)


def test_pydantic_ai(base_url):
    import pydantic_ai  # slow to import
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("any", provider=OpenAIProvider(base_url=base_url, api_key="none"))
    agent = pydantic_ai.Agent(
        model, tools=[get_weather], output_type=pydantic_ai.NativeOutput(Verdict)
    )
    asked = agent.run("What is the weather in Lyon?", model_settings={"extra_body": RELUCTANT})
    assert isinstance(run(asked).output, Verdict)
