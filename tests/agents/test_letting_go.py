"""An ended turn's history may be megabytes, so it must not wait for the garbage collector."""

import gc
import weakref

import pytest

from tests.agents.conftest import only
from tests.support.api import eventually


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@only("supervisor", "background", "genie")
@pytest.mark.parametrize("ending", ["completed", "stopped", "cut"])
async def test_a_turn_that_has_ended_leaves_memory_at_once(kind, ending, no_collector):
    api = await kind.proxy()
    stream = await api.stream(**await kind.playing(hold="step"))
    await kind.simulator.wait("task", "holding")
    history = weakref.ref(api.proxy.state.instance.drivers.get(stream.id).memory.history)
    if ending == "stopped":
        await api.stop(stream.id)
    elif ending == "cut":
        await kind.cut_connections()
    await kind.simulator.release("task")
    await stream.final()

    async def is_gone():
        return history() is None

    await eventually(is_gone)
