"""Access control: the accepted Host headers and the bearer token."""

import ipaddress
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from gnnrun.errors import ConfigError

TOKEN_VARIABLE = "GNNRUN_TOKEN"
MIN_TOKEN_LENGTH = 16
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class AccessPolicy:
    """Decides which requests the server accepts."""

    host_names: frozenset[str]  # accepted in a Host header
    allows_any_address: bool  # whether a Host header may also be any IP address
    token: str | None = field(repr=False)

    @staticmethod
    def from_host(host: str, allowed_hosts: Iterable[str] = ()) -> "AccessPolicy":
        """Build the policy of a server that listens on ``host``, with the environment's token."""
        # A secret read from a file often ends in a newline, which no HTTP header can contain.
        token = os.environ[TOKEN_VARIABLE].strip() if os.environ.get(TOKEN_VARIABLE) else None
        if token is None and host not in LOOPBACK_HOSTS:
            raise ConfigError(
                f"host={host} accepts connections from other machines, so it needs a secret in the "
                f"environment variable {TOKEN_VARIABLE}. Clients then send the header "
                "'Authorization: Bearer SECRET'."
            )
        if token is not None and (len(token) < MIN_TOKEN_LENGTH or not token.isprintable()):
            raise ConfigError(
                f"{TOKEN_VARIABLE} must be one line of at least {MIN_TOKEN_LENGTH} characters."
            )
        host_names = frozenset(name.lower() for name in (*LOOPBACK_HOSTS, host, *allowed_hosts))
        return AccessPolicy(host_names, host not in LOOPBACK_HOSTS, token)

    def allows_host(self, host_header: str) -> bool:
        """Return whether ``host_header`` names this server. This prevents DNS rebinding."""
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            if name in self.host_names:
                return True
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return self.allows_any_address

    def is_authorized(self, authorization: str) -> bool:
        """Return whether the ``authorization`` header has the token, or no token is required."""
        scheme, _, token = authorization.partition(" ")
        return self.token is None or (
            scheme.lower() == "bearer"
            and secrets.compare_digest(token.encode("latin-1"), os.fsencode(self.token))
        )
