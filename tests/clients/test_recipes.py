import pytest

from tests.clients.recipes import assert_prints_the_answer


@pytest.mark.parametrize(
    "heading",
    [
        "openai for Python",
        "openai for Node",
        "openai-agents",
        "Pydantic AI",
        "LangChain",
        "AI SDK",
        "AI SDK for Databricks",
    ],
)
async def test_a_recipe_with_a_token(gateway, monkeypatch, heading):
    monkeypatch.setenv("DATABRICKS_TOKEN", "token")
    await assert_prints_the_answer(heading, await gateway())
