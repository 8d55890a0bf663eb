"""Copies of the large dataclasses that every input and every rule changes."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def copied(value: T, **changes: Any) -> T:
    """As `dataclasses.replace`, which spends most of its time finding out the class's fields again."""
    kind: Any = type(value)
    values_of, places = _fields_of(kind)
    values = list(values_of(value))
    for name, changed in changes.items():
        values[places[name]] = changed
    copy: T = kind(*values)
    return copy


@functools.cache
def _fields_of(kind: Any) -> tuple[Callable[[Any], Sequence[Any]], dict[str, int]]:
    places = {each.name: place for place, each in enumerate(dataclasses.fields(kind))}
    return operator.attrgetter(*places), places
