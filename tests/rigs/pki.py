"""A certificate authority and a token issuer that only tests trust."""

import base64
import json
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

ANY_AUDIENCE = "https://wlcg.cern.ch/jwt/v1/any"
ISSUER = "https://localhost:0"  # Servers are handed its keys. Should one ask anyway, nothing can listen on port 0.
MONTH_S = 30 * 86400
# RFC 3820's proxyCertInfo with the policy "inherit all", which the library has no class for.
PROXY_INFO = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)


class Pki:
    """A user's subject is /O=test/CN=NAME."""

    def __init__(self, directory):
        directory = Path(directory)
        self.ca_directory = directory / "certificates"
        self.ca_file = self.ca_directory / "ca.pem"
        self.certificate, self.key = directory / "host.pem", directory / "host.key"
        self._token_key, self._users = _new_key(), {}
        self._ca = _issue("CN=Test CA,O=test", None, MONTH_S)
        names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))])
        certificate, key = _issue("CN=localhost,O=test", self._ca, MONTH_S, names)

        self.ca_directory.mkdir(parents=True)
        self.ca_directory.chmod(0o755)
        for path, content, mode in (
            (self.ca_file, _pem(self._ca[0]), 0o644),
            (self.certificate, _pem(certificate), 0o644),
            (self.key, _key_pem(key), 0o600),
        ):
            path.write_bytes(content)
            path.chmod(mode)
        subprocess.run(["openssl", "rehash", self.ca_directory], check=True)

    def proxy(self, name, lifetime_s=3600):
        """Proxy, key and user certificate, as voms-proxy-init writes them. A negative lifetime has expired."""
        subject = f"CN={name},O=test"
        if name not in self._users:
            self._users[name] = _issue(subject, self._ca, MONTH_S, x509.BasicConstraints(False, None))
        user = self._users[name]
        certificate, key = _issue(f"CN={uuid.uuid4().int % 10**9},{subject}", user, lifetime_s, PROXY_INFO)
        return _pem(certificate) + _key_pem(key) + _pem(user[0])

    def token(self, name, scopes="storage.read:/", lifetime_s=3600, audience=ANY_AUDIENCE):
        now = int(time.time())
        issued = now + min(lifetime_s, 0) - 60
        claims = {"wlcg.ver": "1.0", "iss": ISSUER, "sub": name, "aud": audience, "scope": scopes}
        claims |= {"iat": issued, "nbf": issued, "exp": now + int(lifetime_s), "jti": str(uuid.uuid4())}
        header = {"alg": "RS256", "kid": "test", "typ": "JWT"}
        message = ".".join(_base64(json.dumps(part).encode()) for part in (header, claims))
        return f"{message}.{_base64(self._token_key.sign(message.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def token_keys(self):
        """The JSON web key set that the issuer would publish."""
        modulus = _base64(self._token_key.public_key().public_numbers().n.to_bytes(256))
        return {"keys": [{"kty": "RSA", "alg": "RS256", "kid": "test", "use": "sig", "e": "AQAB", "n": modulus}]}


def _issue(subject, issuer, lifetime_s, extension=None):
    """Returns a certificate and its key. `issuer` is such a pair, or None to make an authority."""
    key, name, now = _new_key(), x509.Name.from_rfc4514_string(subject), datetime.now(UTC)
    is_ca = issuer is None
    issuer_name, issuer_key = (name, key) if is_ca else (issuer[0].subject, issuer[1])
    unused = dict.fromkeys(
        ("content_commitment", "data_encipherment", "key_agreement", "encipher_only", "decipher_only"), False
    )
    usage = x509.KeyUsage(digital_signature=True, key_encipherment=True, key_cert_sign=is_ca, crl_sign=is_ca, **unused)
    extension = extension or x509.BasicConstraints(True, None)
    builder = (
        x509.CertificateBuilder(issuer_name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now + timedelta(seconds=min(lifetime_s, 0) - 300))
        .not_valid_after(now + timedelta(seconds=lifetime_s))
        .add_extension(usage, critical=True)
        .add_extension(extension, critical=not isinstance(extension, x509.SubjectAlternativeName))
        # Python verifies strictly from 3.13 on, and then requires both identifiers.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )
    return builder.sign(issuer_key, hashes.SHA256()), key


def _new_key():
    return rsa.generate_private_key(65537, 2048)


def _pem(certificate):
    return certificate.public_bytes(serialization.Encoding.PEM)


def _key_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _base64(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")
