"""An approvals key, and two real operators who hold every role."""

from gateway.cli.setup import create_role_keys
from gateway.core.settings import Approvals, KeyFile, Settings
from gateway.merchants.credentials import digest_of
from gateway.operators import roster
from gateway.operators.operator import Operator, OperatorRole

ONE, TWO = (Operator(name, tuple(sorted(OperatorRole)), digest_of(f"credential of {name}")) for name in ("one", "two"))


def approvals_section(folder, keys=None, mode="sandbox", generation=1):
    """Settings whose key has been made and published."""
    section = Approvals(str(folder / "approvals.pem"), keys or KeyFile(str(folder / "approvals.keys")), generation)
    create_role_keys(Settings(mode, approvals=section))
    return section


async def add_founders(control, signer):
    for each in (ONE, TWO):
        await roster.add_founder(control, signer, each.name, f"credential of {each.name}")
