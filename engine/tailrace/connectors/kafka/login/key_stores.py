"""Java's key stores and trust stores as PEM text. As in Java, the content tells the kind."""

import hashlib
import hmac
import re
import ssl
import warnings
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from tailrace.errors import Refused, requires_extra

_JKS, _JCEKS = b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce"
_DIGEST_BYTES = 20
_KEY_ENTRY = 1
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----([\w+/=\s]*)-----END \1-----")


class _Unreadable(Exception):
    pass


@dataclass
class Store:
    trusted: list[str] = field(default_factory=list)
    chain: list[str] = field(default_factory=list)
    """Of the first key."""
    key: str | None = field(default=None, repr=False)


def authorities_in(path: Path, password: str | None) -> str:
    """Java trusts a key's own certificate too."""
    store = _read(path, password, None, wants_key=False)
    if not (trusted := store.trusted + store.chain[:1]):
        raise Refused(f"The trust store {path} holds no certificate. Import the authority's.")
    return "".join(trusted)


def identity_in(path: Path, password: str | None, key_password: str | None) -> dict[str, str]:
    """As the connector's secrets. Some stores hold no key, and Java then presents none."""
    store = _read(path, password, key_password or password, wants_key=True)
    return {"CLIENT_CERT": "".join(store.chain), "CLIENT_KEY": store.key} if store.key else {}


def from_pem(text: str, password: str | None = None, *, wants_key: bool = True) -> Store:
    """Java's settings may have spaces in place of line breaks."""
    store = Store()
    for label, body in _PEM_BLOCK.findall(text):
        block = f"-----BEGIN {label}-----\n{_lines(body)}-----END {label}-----\n"
        if label == "CERTIFICATE":
            (store.chain if wants_key else store.trusted).append(block)
        elif wants_key and label.endswith("PRIVATE KEY") and not store.key:
            store.key = _decrypted(block, password) if label.startswith("ENCRYPTED") else block
    return store


def _read(path: Path, password: str | None, key_password: str | None, *, wants_key: bool) -> Store:
    try:
        data = path.read_bytes()
        if data.startswith(_JKS):
            return _from_jks(data, password, key_password, wants_key)
        if data.startswith(b"\x30"):
            return _from_pkcs12(data, password, wants_key)
        if data.startswith(_JCEKS) or b"-----BEGIN " not in data:
            raise _Unreadable("it is not JKS, PKCS12 or PEM. Convert it with keytool")
        return from_pem(data.decode("ascii", "ignore"), key_password, wants_key=wants_key)
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from None
    except _Unreadable as error:
        raise Refused(f"Cannot read the store {path}: {error}.") from None


def _from_pkcs12(data: bytes, password: str | None, wants_key: bool) -> Store:
    with requires_extra("crypto"):
        from cryptography.hazmat.primitives.serialization import Encoding, pkcs12
    try:
        with warnings.catch_warnings(action="ignore"):  # About the oddities of old authorities.
            key, own, others = pkcs12.load_key_and_certificates(data, _bytes(password))
    except ValueError:
        raise _Unreadable("its password is wrong or missing, or it is damaged") from None
    rest = [each.public_bytes(Encoding.PEM).decode() for each in others]
    if not (key and own):
        return Store(rest)
    chain, issuer = [own.public_bytes(Encoding.PEM).decode()], own.issuer
    by_subject = {each.subject: each for each in others}
    while signer := by_subject.pop(issuer, None):  # The store may hold other authorities too.
        chain.append(signer.public_bytes(Encoding.PEM).decode())
        issuer = signer.issuer
    return Store(rest, chain, _plain_pem(key) if wants_key else None)


def _from_jks(
    data: bytes, password: str | None, key_password: str | None, wants_key: bool
) -> Store:
    body, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
    if password and not hmac.compare_digest(_sha1(password, b"Mighty Aphrodite" + body), digest):
        raise _Unreadable("its password is wrong, or it is damaged")
    file, store = BytesIO(body[len(_JKS) :]), Store()

    def take(size: int) -> bytes:
        if len(taken := file.read(size)) < size:
            raise _Unreadable("it is cut short")
        return taken

    def number(size: int = 4) -> int:
        return int.from_bytes(take(size))

    def certificate() -> str:
        take(number(2) if version > 1 else 0)  # Its kind, which is X.509.
        return ssl.DER_cert_to_PEM_cert(take(number()))

    version = number()
    for _ in range(number()):
        kind = number()
        take(number(2) + 8)  # The alias and the date.
        if kind != _KEY_ENTRY:
            store.trusted.append(certificate())
            continue
        sealed, chain = take(number()), [certificate() for _ in range(number())]
        if not store.chain:
            store.chain = chain
            store.key = _unsealed(sealed, key_password or "") if wants_key else None
    return store


def _unsealed(info: bytes, password: str) -> str:
    """The key lies between a salt and a digest, under a stream of digests of that salt."""
    fields, _ = _der_value(info)
    sealed, _ = _der_value(_der_value(fields)[1])
    block, hidden = sealed[:_DIGEST_BYTES], sealed[_DIGEST_BYTES:-_DIGEST_BYTES]
    stream = b""
    while len(stream) < len(hidden):
        stream += (block := _sha1(password, block))
    key = bytes(a ^ b for a, b in zip(hidden, stream, strict=False))
    if not hmac.compare_digest(_sha1(password, key), sealed[-_DIGEST_BYTES:]):
        raise _Unreadable("the password of its key is wrong or missing")
    return ssl.DER_cert_to_PEM_cert(key).replace("CERTIFICATE-", "PRIVATE KEY-")


def _der_value(data: bytes) -> tuple[bytes, bytes]:
    """The content of the first value, and what follows it."""
    length = int.from_bytes(data[1:2])
    start = 2 + (length - 0x80 if length > 0x80 else 0)
    end = start + (int.from_bytes(data[2:start]) if start > 2 else length)
    return data[start:end], data[end:]


def _sha1(password: str, data: bytes) -> bytes:
    return hashlib.sha1(password.encode("utf-16-be") + data).digest()


def _decrypted(block: str, password: str | None) -> str:
    with requires_extra("crypto"):
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
    try:
        return _plain_pem(load_pem_private_key(block.encode(), _bytes(password)))
    except (TypeError, ValueError):
        raise Refused("The password of the client's key is wrong or missing.") from None


def _plain_pem(key: object) -> str:
    from cryptography.hazmat.primitives import serialization as forms

    plain = forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    return str(key.private_bytes(*plain).decode())  # type: ignore[attr-defined]


def _bytes(password: str | None) -> bytes | None:
    return password.encode() if password else None


def _lines(body: str) -> str:
    return "".join(f"{line}\n" for line in re.findall(".{1,64}", "".join(body.split())))
