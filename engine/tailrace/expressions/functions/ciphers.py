"""AES, with Spark's layout: the initialisation vector, then the text, then GCM's tag."""

import os
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tailrace.datatypes import BINARY
from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.expressions.functions.binary import bytes_of, only_text
from tailrace.expressions.functions.registry import function, row_by_row
from tailrace.expressions.tree import Call, Expr

_MODES = {"ECB": ("PKCS", 0), "CBC": ("PKCS", 16), "GCM": ("NONE", 12)}  # Padding, IV length.


@cache
def _library() -> Any:
    with requires_extra("crypto"):
        import cryptography.hazmat.primitives.ciphers.aead
        import cryptography.hazmat.primitives.padding
    return cryptography


def _vector_bytes(key: bytes, mode: str, padding: str, associated: bytes) -> int:
    usual, size = _MODES.get(mode.upper(), (None, 0))
    if not usual or padding.upper() not in (usual, "DEFAULT"):
        raise QueryError(
            f"[UNSUPPORTED_FEATURE] AES has no mode {excerpt(mode, 3)} with such padding. Use GCM "
            "with NONE, or CBC or ECB with PKCS."
        )
    if len(key) not in (16, 24, 32):
        raise QueryError("[INVALID_PARAMETER_VALUE] An AES key must have 16, 24 or 32 bytes.")
    if associated and usual != "NONE":
        raise QueryError("[UNSUPPORTED_FEATURE] Only the mode GCM takes associated data.")
    return size


def _crypted(encrypts: bool, data: bytes, key: bytes, vector: bytes, associated: bytes) -> Any:
    """The vector's length tells the mode."""
    primitives = _library().hazmat.primitives
    ciphers, padding = primitives.ciphers, primitives.padding.PKCS7(128)
    if len(vector) == _MODES["GCM"][1]:
        sealed = ciphers.aead.AESGCM(key)
        return (sealed.encrypt if encrypts else sealed.decrypt)(vector, data, associated)
    mode = ciphers.modes.CBC(vector) if vector else ciphers.modes.ECB()
    cipher = ciphers.Cipher(ciphers.algorithms.AES(key), mode)
    if encrypts:
        steps = [padding.padder(), cipher.encryptor()]
    else:
        steps = [cipher.decryptor(), padding.unpadder()] if data else []
    for step in steps:
        data = step.update(data) + step.finalize()
    return data


def _encrypted(data: bytes, key: bytes, mode: str, padding: str, vector: bytes, aad: bytes) -> Any:
    size = _vector_bytes(key, mode, padding, aad)
    if len(vector := vector or os.urandom(size)) != size:
        raise QueryError(f"[INVALID_PARAMETER_VALUE] The mode {mode} takes an iv of {size} bytes.")
    return vector + _crypted(True, data, key, vector, aad)


def _decrypted(lenient: bool, data: bytes, key: bytes, mode: str, padding: str, aad: bytes) -> Any:
    try:
        if len(data) >= (size := _vector_bytes(key, mode, padding, aad)):
            return _crypted(False, data[size:], key, data[:size], aad)
    except QueryError:
        if not lenient:
            raise
    except (ValueError, _library().exceptions.InvalidTag):
        pass
    if lenient:
        return None
    raise QueryError(
        "[INVALID_PARAMETER_VALUE] A value cannot be decrypted with this key and mode. Use "
        "try_aes_decrypt to get null instead."
    )


def _apply(scalar: Any, given: tuple[bool, ...], *args: Expr) -> Call:
    _library()
    typed = (only_text(arg) if n in (2, 3) else bytes_of(arg) for n, arg in enumerate(args))
    return row_by_row(BINARY, scalar, *typed, given=given, note="AES")


def encrypt(data: Expr, key: Expr, mode: Expr, padding: Expr, vector: Expr, aad: Expr) -> Expr:
    """Each row draws a vector of its own, or equal texts could be told from their ciphertexts."""
    sealed = _apply(_encrypted, (), data, key, mode, padding, vector, aad)
    assert sealed.kernel
    return replace(sealed, kernel=replace(sealed.kernel, is_volatile=True))


def decrypt(lenient: bool, data: Expr, key: Expr, mode: Expr, padding: Expr, aad: Expr) -> Expr:
    return _apply(_decrypted, (lenient,), data, key, mode, padding, aad)


function("aes_encrypt", defaults=("GCM", "DEFAULT", "", ""), secret=1)(encrypt)
function("aes_decrypt", defaults=("GCM", "DEFAULT", ""), secret=1)(partial(decrypt, False))
function("try_aes_decrypt", defaults=("GCM", "DEFAULT", ""), secret=1)(partial(decrypt, True))
