"""What a pasted address says of a route: a base URL, a gateway's path, or an agent's page in the browser."""

import re
from urllib.parse import unquote, urlsplit

from proxy.config import spellings

_ENDPOINT = re.compile(r"/(?:ml/endpoints|api/2\.0/serving-endpoints)/([^/]+)(?:/.*)?|/serving-endpoints/([^/]+)")
_GENIE = re.compile(r"/(?:genie/rooms|api/2\.0/genie/(?:agents|spaces))/([^/]+)(?:/.*)?")
# What the SDKs call `base_url`.
_BASE = re.compile(r".*/(v[0-9]+(beta[0-9]*)?|openai)")
_NO_AGENT = ("/completions", "/embeddings", "/models", "/docs", "/openapi.json")


def keys_in(pasted: str, agent: object) -> dict[str, str]:
    """The `upstream`, and the `endpoint` and `agent` if the address names them. Raises for one that is no agent's."""
    url = urlsplit(spellings.upstream_url(pasted))
    origin = f"{url.scheme}://{url.netloc}"
    # Older pages of a workspace have their path behind the #.
    path = url.path or "/" * ("#" in pasted) + pasted.strip().partition("#")[2].replace("mlflow/", "ml/", 1)
    if genie := _GENIE.fullmatch(path):
        return {"upstream": origin, "agent": "genie", "endpoint": unquote(genie[1])}
    if (named := _ENDPOINT.fullmatch(path)) and named[2] not in ("responses", "open-responses"):
        return {"upstream": origin, "endpoint": unquote(named[1] or named[2])}
    if url.path == "/ai-gateway":
        return {"upstream": origin}
    if url.path.endswith(_NO_AGENT):
        raise ValueError("this call does not speak the Responses API; write the address of /responses or /invocations")
    is_call = url.path.startswith(("/serving-endpoints/", "/ai-gateway/", "/api/")) or not url.path
    if spellings.is_workspace(url.hostname or "") and not (is_call or re.search("/(responses|invocations|v1)$", path)):
        raise ValueError(
            f"this is a page of the workspace; write {origin} and the agent's endpoint, or an App's own URL"
        )
    is_base = _BASE.fullmatch(url.path) or (spellings.is_app(url.hostname or "") and not url.path)
    takes_responses = agent not in ("durable", "genie")
    return {"upstream": url._replace(path=url.path + "/responses" * bool(is_base and takes_responses)).geturl()}
