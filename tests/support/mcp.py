"""MCP's messages, spelled out without any of the proxy's code or an SDK."""

import asyncio
import itertools
import json

from tests.support.api import PATIENCE, Stream

CURRENT = "2026-07-28"
OLDER = "2025-11-25"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
FORMS = {"elicitation": {}}
APPROVED = {"action": "accept", "content": {"approve": True}}

_ids = itertools.count(1)


async def post(api, method, params=None, capabilities=None, session=None, request_id=None, **options):
    """Sends a request of the current version, or with `session` one of an older version."""
    params = {"_meta": {"progressToken": "p"}, **(params or {})}
    if session:
        api = api.using(MCP_Protocol_Version=OLDER, Mcp_Session_Id=session)
    else:
        params["_meta"] |= {
            "io.modelcontextprotocol/protocolVersion": CURRENT,
            "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        }
        name = params.get("name") or params.get("taskId")
        api = api.using(MCP_Protocol_Version=CURRENT, Mcp_Method=method, **({"Mcp_Name": name} if name else {}))
    message = {"jsonrpc": "2.0", "id": request_id or next(_ids), "method": method, "params": params}
    return await api.request("POST", "/mcp", message, **options)


async def reply_in(response):
    async with asyncio.timeout(PATIENCE), response:
        if response.content_type == "application/json":
            return json.loads(await response.text())
        return await reply_on(Stream(response))


async def reply_on(stream):
    """None if the stream ends without one."""
    while (message := await stream.next()) and "method" in message:
        pass
    return message


async def request(api, method, params=None, capabilities=None, **how):
    return await reply_in(await post(api, method, params, capabilities, **how))


async def call(api, tool, capabilities=None, **arguments):
    return (await request(api, "tools/call", {"name": tool, "arguments": arguments}, capabilities))["result"]


async def initialize(api, capabilities=None):
    params = {"protocolVersion": OLDER, "capabilities": capabilities or {}, "clientInfo": {"name": "t", "version": "1"}}
    return await api.request("POST", "/mcp", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})


async def session_of(api, capabilities=None):
    async with await initialize(api, capabilities) as response:
        return response.headers["Mcp-Session-Id"]
