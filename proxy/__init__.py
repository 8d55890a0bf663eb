"""A gateway that turns a long agent task into one uninterrupted stream."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["start"]

if TYPE_CHECKING:
    from proxy.embedded import start
else:

    def __getattr__(name: str) -> object:
        """`start` needs the whole proxy, and `import proxy` should be quick."""
        if name != "start":
            raise AttributeError(f"module 'proxy' has no attribute {name!r}")
        from proxy.embedded import start

        return start
