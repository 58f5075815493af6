"""An endpoint's URL: what is stored and shown of it, its Basic credentials, and where its posts go."""

import re
from ipaddress import IPv6Address
from string import punctuation
from urllib.parse import quote, unquote_to_bytes

from yarl import URL

from gateway.core.params import invalid
from gateway.core.settings import Mode

HIDDEN = "***"  # stands for the user name and the password

# It matches any text, since every part may be empty.
_PARTS = re.compile(r"(?P<scheme>(?:[^:/?#]*://)?)(?:(?P<userinfo>[^/?#]*)@)?(?P<host>[^/?#]*)(?P<target>[^#]*)")
_PORT = re.compile(r":\d+$")
_AT_HOST = re.compile(r"@[\w-]+\.\w")


def shown_url(text: str, mode: Mode) -> str:
    """Checks a URL that a merchant registers, and gives it as it was written, but for its credentials."""
    text, parts = text.strip(), _parts(text)
    schemes = ("https",) if mode == "live" else ("https", "http")
    try:
        url = destination(text)
        is_whole = url.scheme in schemes and url.host and url.port
        (url.raw_host or "").encode("idna")  # refuses an empty or overlong label
        if "[" in parts["host"]:
            IPv6Address(url.host)
    except ValueError:
        is_whole = False
    if not is_whole or _is_misread(parts, mode) or " " in text or not text.isprintable():
        advice = ". Percent-encode any /, ? or # in its password, and any @ after its host" if "@" in text else ""
        raise invalid("url", f"a whole address that starts with {':// or '.join(schemes)}://{advice}", "url_invalid")
    if not (userinfo := parts["userinfo"]):
        return text
    if userinfo == HIDDEN:
        raise invalid("url", f"sent with its user name and password in place of {HIDDEN}", "url_invalid")
    if b":" in unquote_to_bytes(userinfo.partition(":")[0]):
        raise invalid("url", "free of any colon in its user name, which Basic credentials cannot carry", "url_invalid")
    return parts["scheme"] + HIDDEN + text[parts.end("userinfo") :]


def credentials_in(text: str) -> bytes | None:
    """As Basic authentication has them: the user name, a colon, and the password."""
    if not (userinfo := _parts(text)["userinfo"]):
        return None
    user, _, password = userinfo.partition(":")
    return unquote_to_bytes(f"{user}:{password}")


def destination(text: str) -> URL:
    """The path and the query stay as written. Only what is not ASCII, and so cannot be sent, is percent-encoded."""
    parts = _parts(text)
    target = quote(parts["target"], safe=punctuation)
    # All as the path, because yarl would drop the mark of an empty query.
    return URL(parts["scheme"] + parts["host"]).with_path(target if target[:1] == "/" else f"/{target}", encoded=True)


def _is_misread(parts: re.Match[str], mode: Mode) -> bool:
    """Whether a bare /, ? or # has cut credentials short, whose rest would then be stored and shown as a path.

    What is left as the host then has an empty port, or is one word, which no public host is. Or it has a port or
    credentials of its own, and the real host follows. A sandbox's addresses often have a port or one word.
    """
    host, rest = parts["host"], parts.string[parts.end("host") :]
    is_one_word = "." not in host and "[" not in host
    has_second_host = bool((parts["userinfo"] or _PORT.search(host)) and _AT_HOST.search(rest))
    return "@" in rest and (host.endswith(":") or (mode == "live" and (is_one_word or has_second_host)))


def _parts(text: str) -> re.Match[str]:
    parts = _PARTS.match(text.strip())
    assert parts is not None
    return parts
