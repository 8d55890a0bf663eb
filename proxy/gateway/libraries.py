"""Client libraries that go wrong on a reply which suits all others. They name themselves in `User-Agent`."""

from collections.abc import Mapping

from proxy.protocol.wire.jsonio import Json


def is_ai_sdk(headers: Mapping[str, str]) -> bool:
    return "ai-sdk/" in headers.get("User-Agent", "")


def is_ai_sdk_for_openai(headers: Mapping[str, str], body: Json) -> bool:
    """`generateText` leaves out the provider's name. Databricks' provider always sends `stream`, and this does not."""
    return "ai-sdk/openai/" in headers.get("User-Agent", "") or (is_ai_sdk(headers) and "stream" not in body)


def is_pydantic_ai(headers: Mapping[str, str]) -> bool:
    return headers.get("User-Agent", "").startswith("pydantic-ai/")
