"""The one logger. Its lines go to Python's `logging`, unless a command of ours has taken them over.

Inside someone's program, structlog's own default would print every line, and with a traceback the local variables,
which hold prompts and tokens.
"""

import logging
from typing import Any

import structlog


class _Logger:
    target: Any = structlog.wrap_logger(
        logging.getLogger("longtask_proxy"),
        processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer(key_order=["event"])],
        wrapper_class=structlog.stdlib.BoundLogger,
        context_class=dict,
        cache_logger_on_first_use=True,
    )

    def follow_structlog(self) -> None:
        self.target = structlog.get_logger()  # noqa: TID251

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)


logger = _Logger()
