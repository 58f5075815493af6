"""The guard against server-side request forgery: in live mode, webhooks go only to public internet addresses."""

import socket
from ipaddress import IPv4Address, ip_address, ip_network

from aiohttp import AddrInfoType

# From IANA's special-purpose registries. `is_global` is not used, because it differs between Python's patch releases.
_NOT_PUBLIC = tuple(
    ip_network(block)
    for block in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24"),
        *("203.0.113.0/24", "224.0.0.0/3"),
        "168.63.129.16/32",  # in Azure, the host's own services
        *("2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"),  # the first has Teredo, and the third is 6to4
    )
)
_GLOBAL_UNICAST = ip_network("2000::/3")
_CARRYING_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))  # mapped, and NAT64


class DestinationRefused(OSError):
    pass


def is_public(text: str) -> bool:
    """False also for text that is not plainly an address, such as `0x7f.1`."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if any(address in block for block in _CARRYING_IPV4):
        address = IPv4Address(address.packed[-4:])
    elif address.version == 6 and (address not in _GLOBAL_UNICAST or "%" in text):
        return False
    return not any(address in block for block in _NOT_PUBLIC)


def public_socket(target: AddrInfoType) -> socket.socket:
    """Called for each address just before connecting to it, so a name cannot change between the check and the use."""
    family, kind, protocol, _, address = target
    if not is_public(address[0]):
        raise DestinationRefused("not a public address")
    return socket.socket(family, kind, protocol)
