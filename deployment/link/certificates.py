"""TLS keys. Each is made where it is used, and each side trusts only the certificates that it was handed."""

import ipaddress
import secrets
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedward_core.files import write_atomically

KEY_FILE = "tls.pem"
"""In a home: the private key, then its certificate."""
LIFETIME = timedelta(days=5 * 365)
_CLOCK_ALLOWANCE = timedelta(days=1)


def make_key(home: Path, *, serves: str | None = None) -> None:
    """A client's key, or a server's for the host `serves`. Its certificate cannot vouch for any other."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    # A common name holds only 64 characters, so the host goes in the alternative name.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"fedward {secrets.token_hex(16)}")])
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_ALLOWANCE)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    )
    if serves:
        builder = builder.add_extension(x509.SubjectAlternativeName([_host_name(serves)]), critical=False)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    write_atomically(home / KEY_FILE, secret + builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))


def certificate_in(home: Path) -> str:
    return x509.load_pem_x509_certificate((home / KEY_FILE).read_bytes()).public_bytes(Encoding.PEM).decode()


def time_left(certificate: str) -> timedelta:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc - datetime.now(UTC)


def server_context(home: Path) -> ssl.SSLContext:
    """It lets nobody in until the sites' certificates are loaded."""
    return _context(ssl.PROTOCOL_TLS_SERVER, home)


def client_context(home: Path, gateway_certificate: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT, home)
    context.load_verify_locations(cadata=gateway_certificate)
    return context


def _context(protocol: int, home: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    context.load_cert_chain(home / KEY_FILE)
    return context


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
