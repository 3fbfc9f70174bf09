"""A codec that encrypts and authenticates frames with AES-GCM. It needs `pip install cryptography`."""

import os
import re

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

import hws

SALT_BYTES = 24
TAG_BYTES = 16


class Encrypt(hws.Codec):
    """The secret is 64 hexadecimal digits in the environment variable `variable`, the same on every rank."""

    def __init__(self, variable: str = "HWS_SECRET") -> None:
        secret = os.environ.get(variable, "").strip()
        if not re.fullmatch(r"[0-9a-fA-F]{64}", secret):
            maker = 'python -c "import secrets; print(secrets.token_hex(32))"'
            raise hws.InputError(f"set {variable} to 64 hexadecimal digits: export {variable}=$({maker})")
        self.secret = bytes.fromhex(secret)

    def encode(self, data: bytes) -> bytes:
        salt = os.urandom(SALT_BYTES)
        encryptor = self._cipher(salt).encryptor()
        return b"".join((salt, encryptor.update(data), encryptor.finalize(), encryptor.tag))

    def decode(self, data: bytes) -> bytes:
        frame = memoryview(data)
        decryptor = self._cipher(bytes(frame[:SALT_BYTES])).decryptor()
        plain = decryptor.update(frame[SALT_BYTES:-TAG_BYTES])
        try:
            return plain + decryptor.finalize_with_tag(bytes(frame[-TAG_BYTES:]))
        except InvalidTag:
            raise hws.InputError("a frame was changed on its way, or the ranks' secrets differ") from None

    def _cipher(self, salt: bytes) -> Cipher[modes.GCM]:
        # A key for each frame: GCM is broken by a repeated nonce, and ranks cannot share a counter.
        key = HKDF(hashes.SHA256(), length=32, salt=salt, info=self.stream.encode()).derive(self.secret)
        return Cipher(algorithms.AES(key), modes.GCM(bytes(12)))
