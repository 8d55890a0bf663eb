import pytest

from tests.clients.recipes import assert_prints_the_answer


@pytest.mark.parametrize("heading", ["databricks-openai", "mlflow", "databricks-langchain"])
async def test_a_recipe_with_oauth(gateway, heading):
    await assert_prints_the_answer(heading, await gateway())
