import asyncio

from langchain.agents import create_agent


def langchain_app(model, setup):
    """A chat app on `create_agent`."""
    analyst = create_agent(model, setup.tools)
    history = []

    def say(text):
        modes = ["values", "messages"] if setup.streams else ["values"]
        question = {"messages": [*history, {"role": "user", "content": text}]}
        states = [value for mode, value in analyst.stream(question, stream_mode=modes) if mode == "values"]
        history[:] = states[-1]["messages"]
        return history[-1].text

    return lambda text: asyncio.to_thread(say, text)
