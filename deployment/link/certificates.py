"""TLS keys. Each is made where it is used, and each side trusts only the certificates that it was handed."""

import hashlib
import ipaddress
import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedward_core.files import write_atomically

KEY_FILE = "tls.pem"
"""In a home: the private key, then its certificate."""
LIFETIME = timedelta(days=5 * 365)
_CLOCK_ALLOWANCE = timedelta(days=1)


def make_key(home: Path, *, serves: str | None = None) -> None:
    """A client's key, or a server's for the host `serves`. Its certificate cannot vouch for any other."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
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
    write_atomically(
        home / KEY_FILE, _pem(key) + builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    )


def invitation_certificate(secret: bytes) -> str:
    """The same at both ends, since Ed25519 signs alike every time. The gateway judges whether it has expired."""
    key = ed25519.Ed25519PrivateKey.from_private_bytes(secret)
    label = f"fedward invitation {key.public_key().public_bytes_raw().hex()[:32]}"
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, label)])
    builder = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 1, 1, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
    )
    return builder.sign(key, None).public_bytes(Encoding.PEM).decode()


def invitation_context(secret: bytes, gateway_certificate: str) -> ssl.SSLContext:
    """For the one call that a site makes with its invitation."""
    with tempfile.TemporaryDirectory() as folder:  # OpenSSL takes a key only from a file.
        key = _pem(ed25519.Ed25519PrivateKey.from_private_bytes(secret))
        Path(folder, KEY_FILE).write_bytes(key + invitation_certificate(secret).encode())
        return client_context(Path(folder), gateway_certificate)


def pin_of(certificate: str) -> bytes:
    """The SHA-256 by which an invitation names a certificate."""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest()


def certificate_in(home: Path) -> str:
    """The certificate of a home's TLS key, as PEM."""
    return x509.load_pem_x509_certificate((home / KEY_FILE).read_bytes()).public_bytes(Encoding.PEM).decode()


def time_left(certificate: str) -> timedelta:
    """Until the certificate expires."""
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc - datetime.now(UTC)


def server_context(home: Path) -> ssl.SSLContext:
    """It lets nobody in until the sites' certificates are loaded."""
    return _context(ssl.PROTOCOL_TLS_SERVER, home)


def client_context(home: Path, gateway_certificate: str) -> ssl.SSLContext:
    """It shows the home's key, and trusts the gateway's certificate alone."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, home)
    context.load_verify_locations(cadata=gateway_certificate)
    return context


def _context(protocol: int, home: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(home / KEY_FILE)
    return context


def _pem(key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
