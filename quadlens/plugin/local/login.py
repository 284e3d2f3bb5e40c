"""The local engine's login: a password that only the home's owner can read, and what makes the engine ask for it."""

import hashlib
import json
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from quadlens.home import home
from quadlens.plugin import address
from quadlens.plugin.local import certificate
from quadlens.plugin.local.account import write_private

USER = "quadlens"
INDEX_PREFIX = ".opendistro_security_"
# The least that bcrypt allows. A higher cost protects only passwords that can be guessed.
_BCRYPT_COST = 4
_CERTIFICATE, _KEY = "node.pem", "node.key"

_SETTINGS = {
    "plugins.security.ssl.transport.pemcert_filepath": _CERTIFICATE,
    "plugins.security.ssl.transport.pemkey_filepath": _KEY,
    "plugins.security.ssl.transport.pemtrustedcas_filepath": _CERTIFICATE,
    "plugins.security.nodes_dn": [certificate.SUBJECT],
    # Every start adds what the plugin's index lacks, so one that was killed half way does no harm.
    "plugins.security.allow_default_init_securityindex": True,
    # Otherwise a change to all indices is refused, because it would include the plugin's.
    "plugins.security.filter_securityindex_from_all_requests": True,
}
_PASSWORD_CHECK = {
    "http_enabled": True,
    "order": 0,
    "http_authenticator": {"type": "basic", "challenge": True},
    "authentication_backend": {"type": "internal"},
}


@dataclass(frozen=True)
class Login:
    """A home's password."""

    password: str = field(repr=False)

    @classmethod
    def saved(cls) -> Self | None:
        """Return the home's login, if it has one."""
        try:
            password = password_file().read_text(encoding="ascii").strip()
        except FileNotFoundError, UnicodeError:
            return None
        return cls(password) if password.isalnum() and len(password) <= 72 else None  # bcrypt takes no more

    @classmethod
    def renewed(cls) -> Self:
        """Give the home a new login."""
        login = cls(secrets.token_hex(24))
        write_private(password_file(), login.password)
        return login

    @property
    def header(self) -> str:
        """The value of `Authorization`."""
        return address.basic(USER, self.password)

    @property
    def index(self) -> str:
        """Where the plugin keeps this login.

        It never overwrites that index from its files. With one for each password, a new password takes effect, and
        also gets the owner past an index that is damaged.
        """
        return INDEX_PREFIX + hashlib.sha256(self.password.encode()).hexdigest()[:16]

    @property
    def settings(self) -> dict[str, Any]:
        """What makes a node ask for this login. Without the plugin, a node with these does not start."""
        return {**_SETTINGS, "plugins.security.config_index_name": self.index}

    def files(self) -> dict[str, str]:
        """Return the plugin's files by name, with a new certificate. None of them holds the password."""
        import bcrypt

        hashed = bcrypt.hashpw(self.password.encode(), bcrypt.gensalt(_BCRYPT_COST)).decode()
        dynamic = {"authc": {"password": _PASSWORD_CHECK}, "kibana": {"multitenancy_enabled": False}}
        sections: dict[str, dict[str, Any]] = {
            "config": {"config": {"dynamic": dynamic}},
            "internal_users": {USER: {"hash": hashed}},
            "roles_mapping": {"all_access": {"users": [USER]}},  # a built-in role
            "audit": {"config": {"enabled": False, "compliance": {"enabled": False}}},
            "roles": {},
            "action_groups": {},
            "tenants": {},
        }
        files = {
            f"{name}.yml": json.dumps({"_meta": {"type": name.replace("_", ""), "config_version": 2}, **entries})
            for name, entries in sections.items()
        }
        files[_CERTIFICATE], files[_KEY] = certificate.self_signed()
        return files


def password_file() -> Path:
    """Return the file that holds the home's password."""
    return home() / "engine.password"
