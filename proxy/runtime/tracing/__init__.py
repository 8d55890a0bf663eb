"""OpenTelemetry spans. Nothing of the SDK is imported unless the standard variables ask for them."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Mapping

from proxy.logs import logger
from proxy.runtime.context import Context

_LAST_EXPORT = 2


@contextlib.asynccontextmanager
async def tracing(context: Context, environ: Mapping[str, str]) -> AsyncIterator[None]:
    """Platforms set these variables for every program, so what cannot be done is logged and stops nothing."""
    given = {name: value.strip() for name, value in environ.items() if name.startswith("OTEL_") and value.strip()}
    spans = None
    if endpoint := _endpoint_in(given):
        try:
            _require_otlp_over_http(given)
            from proxy.runtime.tracing.spans import Spans

            spans = Spans(endpoint, context.route_of)
        except ImportError:
            logger.warning("tracing_off", cause="install longtask-proxy[otel]")
        except ValueError as error:
            logger.warning("tracing_off", cause=str(error))
    if spans is None:
        yield
        return
    context.observers.append(spans.observe)
    logger.info("tracing_on")
    try:
        yield
    finally:
        # A daemon, so that a collector which does not answer cannot keep the process from leaving.
        last_export = threading.Thread(target=spans.close, daemon=True)
        last_export.start()
        await asyncio.to_thread(last_export.join, _LAST_EXPORT)


def _endpoint_in(given: Mapping[str, str]) -> str | None:
    if given.get("OTEL_SDK_DISABLED", "").lower() == "true" or given.get("OTEL_TRACES_EXPORTER", "").lower() == "none":
        return None
    base = given.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    return given.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or (base and f"{base.rstrip('/')}/v1/traces")


def _require_otlp_over_http(given: Mapping[str, str]) -> None:
    protocol = given.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or given.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol not in (None, "http/protobuf") or "otlp" not in given.get("OTEL_TRACES_EXPORTER", "otlp").lower():
        raise ValueError("spans are exported only by otlp, with the protocol http/protobuf")
    if not (_endpoint_in(given) or "").lower().startswith(("http://", "https://")):
        raise ValueError("the OTLP endpoint must begin with http:// or https://")
