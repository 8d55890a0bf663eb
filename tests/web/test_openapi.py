import re

import jsonschema

from proxy.web.application import proxy_application
from tests.support.api import scenario


def documented(document):
    for path, methods in document["paths"].items():
        for server in methods.get("servers", document["servers"]):
            yield from ((method.upper(), server["url"].rstrip("/") + path) for method in methods if method != "servers")


async def test_the_document_and_the_router_list_the_same_operations(agent, start_proxy):
    api = await start_proxy(agent)
    document = await api.get("/openapi.json")
    routes = proxy_application(api.proxy.state).router.routes()
    routed = {(route.method, route.resource.canonical) for route in routes if route.method not in ("HEAD", "*")}
    the_pages_own = {each for each in routed if re.fullmatch(r"/|/playground(/.+)?", each[1])}
    assert set(documented(document)) == routed - the_pages_own
    assert set(re.findall(r"#/components/schemas/(\w+)", str(document))) <= document["components"]["schemas"].keys()


async def test_real_replies_match_their_schemas(simulator, start_proxy):
    api = (await start_proxy(simulator, approvals="hold")).using("ann")
    document = await api.get("/openapi.json")

    def check(name, value):
        jsonschema.validate(value, document | {"$ref": f"#/components/schemas/{name}"}, jsonschema.Draft202012Validator)
        return value

    conversation = check("Conversation", await api.post("/v1/conversations"))["id"]
    stream = await api.stream(conversation=conversation, **scenario("approval", hold="tool"))
    check("Steer", await api.steer(stream.id, "Hi"))
    await simulator.wait("task", "holding")
    await simulator.release("task")
    await stream.until("waiting")
    assert check("ResponseList", await api.get("/v1/responses"))["data"][0]["longtask"]["pending"]
    check("ResponseList", await api.get("/v1/responses?summary=true"))
    check("SegmentList", await api.get(f"/v1/responses/{stream.id}/segments"))
    check("ConversationList", await api.get("/v1/conversations"))
    check("Error", await api.steer(stream.id, "Hi", expect=409))
    assert check("Response", await api.stop(stream.id))["longtask"]["failure"]
    check("SegmentList", await api.get(f"/v1/responses/{stream.id}/segments"))
    check("ItemList", await api.get(f"/v1/conversations/{conversation}/items"))
    check("Deleted", await api.delete(f"/v1/responses/{stream.id}"))
    check("ChatCompletion", await api.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "echo"}]}))
    assert check("ModelList", await api.get("/v1/models"))["data"]
