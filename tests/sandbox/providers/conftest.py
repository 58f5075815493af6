import pytest

from gateway.core.clock import Clock
from gateway.core.runner import Role
from gateway.sandbox.service import simulate
from tests.sandbox.providers.rig import gateway_side


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def rig(tmp_path, clock):
    role = Role("sandbox")
    async with gateway_side(tmp_path) as rig, simulate(rig.settings, role, clock):
        yield rig
        role.stopping.set()
    assert not role.failed
