"""A throwaway certificate authority, and one certificate for every loopback server."""

import warnings
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .errors import SandboxError
from .files import write_private
from .state import HOST

AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Postbell sandbox CA")])
SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "localhost")])
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def issue(ca_file: Path, server_file: Path) -> None:
    """Write the CA's certificate, and the server's key with its certificate. The CA's key is not kept."""
    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        # Python 3.13 verifies strictly, and wants both key identifiers.
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(AUTHORITY)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=800))
            .add_extension(x509.BasicConstraints(ca=subject == AUTHORITY, path_length=None), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
        )

    def sign(builder: x509.CertificateBuilder) -> str:
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()

    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ip_address(HOST))])
    server = (
        draft(SERVER, server_key)
        .add_extension(names, False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    )
    write_private(ca_file, sign(draft(AUTHORITY, ca_key).add_extension(SIGNS_CERTIFICATES, True)), 0o644)
    write_private(server_file, private_pem(server_key) + sign(server))


def private_pem(key: PrivateKeyTypes) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def write_java_truststore(bundle: Path, store: Path) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # some old public roots break today's rules
            authorities = x509.load_pem_x509_certificates(bundle.read_bytes())
            entries = [pkcs12.PKCS12Certificate(each, b"%d" % n) for n, each in enumerate(authorities)]
            store.write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    except (OSError, ValueError) as error:
        raise SandboxError(f"the certificates in {bundle} cannot be read: {error}") from error
