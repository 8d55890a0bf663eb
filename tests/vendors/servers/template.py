"""One of the vendor's templates, loaded from its package, with a scripted model and no workspace."""

import json
import sys
from importlib.resources import files
from unittest.mock import MagicMock

from databricks_agentkit import DurableAgentServer

from tests.vendors.servers.hosting import serve

# The clients of a workspace's models, tools and traces. They take minutes to install, and these runs use none.
WORKSPACE_CLIENTS = (
    "databricks_langchain",
    "databricks_openai",
    "databricks_openai.agents",
    "langchain_mcp_adapters",
    "langchain_mcp_adapters.sessions",
    "mlflow",
)


def load(name, model_class=None):
    """Gives the template's module `agent.agent`."""
    sys.modules.update({each: MagicMock(ChatDatabricks=model_class) for each in WORKSPACE_CLIENTS})
    sys.path.insert(0, str(files("databricks_agentbricks") / "templates" / name))
    from agent import agent

    async def no_servers(*_, **__):
        return []

    agent.mcp_tools = agent.mcp_servers = no_servers
    agent.genie_tools = lambda **_: []
    return agent


def reply_to(messages, model):
    """The model's text and calls, given (role, text) pairs. A question that is a JSON list names the calls to make."""
    asked = max(at for at, (role, _) in enumerate(messages) if role == "user")
    if results := [text for role, text in messages[asked:] if role == "tool"]:
        return "Results: " + " | ".join(results), []
    question = messages[asked][1]
    return ("On it.", json.loads(question)) if question.startswith("[") else (f"{model} read: {question}", [])


def run():
    from runtime import adapter

    app = DurableAgentServer()
    app.invoke(adapter.invoke)
    app.recover(adapter.recover)
    serve(app)
