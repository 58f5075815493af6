"""The settings that live mode refuses: key files, simulators and plaintext. Every role checks them as it starts."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from gateway.cli.roles import ROLES
from gateway.core.settings import KeyFile, Settings, host_and_port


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
    if settings.collections and settings.shards and not settings.books:
        problems.append(
            "[collections]: with [[shards]], live mode needs [books] too, or a customer whose failed payment "
            "was settled after all would be chased. The reader's login will do as its url."
        )
    return [*problems, *_plaintext_links(settings), *_plaintext_listeners(settings), *_plaintext_urls(settings)]


def _plaintext_links(settings: Settings) -> list[str]:
    link = settings.link
    plaintext = {
        "[link]: live mode refuses a plaintext link to the CDE. Set cde_ca.": link and not link.cde_ca,
        "[link]: live mode refuses a plaintext link to the api. Make api an https address.": (
            link and not link.api.startswith("https:")
        ),
        "[cde]: live mode refuses a plaintext link. Set link_tls.": settings.cde and not settings.cde.link_tls,
        "[api]: live mode refuses a plaintext link. Set internal_tls.": settings.api and not settings.api.internal_tls,
    }
    return [problem for problem, found in plaintext.items() if found]


def _plaintext_listeners(settings: Settings) -> list[str]:
    """Each of these takes keys, cards or sessions. An `ops_listen` takes nothing, and gives only counts."""
    sections = {"api": settings.api, "cde": settings.cde, "collections": settings.collections}
    return [
        f"[{role}]: live mode refuses to listen on {section.listen} without TLS. "
        "Set tls, or set tls_proxy = true if only a proxy that ends TLS can reach that address."
        for role, section in (*sections.items(), ("console", settings.console))
        if section and not (section.tls or section.tls_proxy or _is_loopback(host_and_port(section.listen)[0]))
    ]


def _plaintext_urls(settings: Settings) -> list[str]:
    """A public URL is what browsers are told to use, so no proxy can make an http one safe."""
    problems = []
    if _is_plaintext(settings.payments.public_url):
        problems.append("[payments]: live mode refuses an http public_url. Give the https address that buyers reach.")
    if settings.api and _is_plaintext(settings.api.cde_url or ""):
        problems.append(
            "[api]: live mode refuses an http cde_url. Give the https address at which buyers reach the CDE."
        )
    if section := settings.collections:
        called = [("host_url", section.host_url, "host_tls_proxy", section.host_tls_proxy)]
        if search := section.opensearch:
            called.append(("opensearch.url", search.url, "opensearch.tls_proxy", search.tls_proxy))
        problems += [
            f"[collections]: live mode refuses an http {name}. "
            f"Use https, or set {declaration} = true if a proxy beside the service adds TLS."
            for name, url, declaration, is_declared in called
            if url and _is_plaintext(url) and not is_declared
        ]
    return problems


def _is_plaintext(url: str) -> bool:
    try:
        return url.startswith("http:") and not _is_loopback(urlsplit(url).hostname or "")
    except ValueError:  # as for a password with a bracket in it
        return True


def _is_loopback(host: str) -> bool:
    """No name is looked up, since what it resolves to can change after the check."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
