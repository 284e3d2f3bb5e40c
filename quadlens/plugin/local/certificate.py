"""A certificate for the node-to-node port. The node trusts it alone, so only who has its key can talk there."""

from datetime import UTC, datetime

SUBJECT = "CN=quadlens"


def self_signed() -> tuple[str, str]:
    """Return a new certificate and its PKCS#8 key, both in PEM."""
    from cryptography import x509  # slow to import, and not needed to find a running engine
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(SUBJECT)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # It serves for one run, which a wrong clock must not prevent.
        not_valid_before=datetime(1970, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 1, 1, tzinfo=UTC),
    ).sign(key, SHA256())
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM).decode(), key_pem.decode()
