"""A certificate authority for the origins."""

import datetime
import ipaddress
import itertools

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def common_name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def alternative_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Authority:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.file = folder / "authority.pem"
        self._serials = itertools.count(1)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = common_name(f"test {folder.name}")
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.file.write_bytes(self._sign(self._name, self._key, constraints, (-2, 30)))

    def _sign(self, subject, key, extension, days):
        now = datetime.datetime.now(datetime.UTC)
        start, end = (now + datetime.timedelta(days=count) for count in days)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), next(self._serials), start, end
        )
        if extension:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, *names, days=(-1, 7), subject="origin"):
        """Returns a file with a new key and its certificate, valid between `days` from now."""
        key = ec.generate_private_key(ec.SECP256R1())
        alternatives = names and x509.SubjectAlternativeName(map(alternative_name, names))
        path = self.file.with_name(f"leaf-{next(self._serials)}.pem")
        path.write_bytes(
            self._sign(common_name(subject), key, alternatives, days)
            + key.private_bytes(
                PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        return path
