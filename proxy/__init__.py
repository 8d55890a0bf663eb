"""A gateway that turns a long agent task into one uninterrupted stream."""

__version__ = "0.1.0"
