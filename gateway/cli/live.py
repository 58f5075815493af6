"""What live mode refuses. Every role checks it as it starts."""

from gateway.cli.roles import ROLES
from gateway.core.settings import KeyFile, Settings


def live_mode_problems(settings: Settings) -> list[str]:
    if settings.mode != "live":
        return []
    problems = [
        f'[{role}]: live mode refuses a key file. Use keys of type "pkcs11".'
        for role in (*ROLES, "approvals")
        if isinstance(getattr(getattr(settings, role), "keys", None), KeyFile)
    ]
    if settings.sandbox is not None:
        problems.append("[sandbox]: live mode refuses the simulated providers. Remove the section.")
    plaintext = {
        "[link]: live mode refuses a plaintext link to the CDE. Set cde_ca.": settings.link
        and not settings.link.cde_ca,
        "[link]: live mode refuses a plaintext link to the api. Make api an https address.": (
            settings.link and not settings.link.api.startswith("https:")
        ),
        "[cde]: live mode refuses a plaintext link. Set link_tls.": settings.cde and not settings.cde.link_tls,
        "[api]: live mode refuses a plaintext link. Set internal_tls.": settings.api and not settings.api.internal_tls,
    }
    return problems + [problem for problem, found in plaintext.items() if found]
