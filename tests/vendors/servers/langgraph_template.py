"""The LangGraph template. The models `plain`, `parallel` and `per_call` choose other graphs for it."""

import functools
import json
import uuid

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from tests.vendors.servers import template


class ScriptedModel(BaseChatModel):
    endpoint: str
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, **_):
        raise NotImplementedError("The template always streams.")

    def _stream(self, messages, stop=None, run_manager=None, **_):
        said = [("user" if each.type == "human" else each.type, each.text) for each in messages]
        text, calls = template.reply_to(said, self.endpoint)
        chunks = [
            {"name": name, "args": json.dumps(args), "id": f"call_{uuid.uuid4().hex}", "index": index}
            for index, (name, args) in enumerate(calls)
        ]
        yield ChatGenerationChunk(message=AIMessageChunk(text[:3]))
        yield ChatGenerationChunk(message=AIMessageChunk(text[3:], tool_call_chunks=chunks))


@tool
def drop(table: str) -> str:
    """Drop a table, if a person agrees."""
    return f"Dropped {table}." if interrupt(f"Drop {table}?") else f"Kept {table}."


def asking_about(*tables):
    def ask(table, state):
        question = state["messages"][-1].text
        answer = drop.func(table) if question == "Tidy up" else f"{table} read: {question}"
        return {"messages": [AIMessage(answer)]}

    graph = StateGraph(MessagesState)
    for table in tables:
        graph.add_node(table, functools.partial(ask, table)).add_edge(START, table)
    return graph.compile(checkpointer=agent.checkpointer())


async def create_graph(actor, model, **_):
    if model in ("plain", "parallel"):
        return asking_about("a") if model == "plain" else asking_about("a", "b")
    mode = "per_call" if model == "per_call" else "batched"
    agent.HumanInTheLoopMiddleware = functools.partial(HumanInTheLoopMiddleware, interrupt_mode=mode)
    return await create_own_graph(actor, model)


def memory_tools(actor):
    return [drop, tool("whose_memory", description="Name the actor.")(lambda: actor)]


agent = template.load("agent-langgraph", ScriptedModel)
create_own_graph = agent.create_agent_graph
agent.create_agent_graph = create_graph
agent.memory_tools = memory_tools
agent._app_workspace_client = lambda: None
template.run()
