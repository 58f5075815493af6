"""TLS contexts from the files that the settings name."""

import ssl

from gateway.core.settings import SettingsError, Tls


def client_tls(authorities: str | None) -> ssl.SSLContext:
    """Verifies the certificate and the host's name, against the system's authorities unless a file is named."""
    try:
        return ssl.create_default_context(cafile=authorities)
    except OSError as error:
        raise SettingsError(f"Cannot read PEM certificates from {authorities}: {error.strerror}.") from None


def server_tls(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.certificate, tls.key)
    except OSError as error:
        raise SettingsError(f"Cannot use {tls.certificate} with the key {tls.key}: {error.strerror}.") from None
    return context
