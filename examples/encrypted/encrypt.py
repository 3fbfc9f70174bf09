"""A codec that encrypts and authenticates frames with AES-GCM."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import hws

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF
except ModuleNotFoundError:
    raise hws.InputError('this codec needs cryptography: pip install "hws[encryption]"') from None

SECRET_BYTES = 32
SALT_BYTES = 24
TAG_BYTES = 16


class Encrypt(hws.Codec):
    """All ranks must see the file `secret`. If it is missing it is made, and only its owner may read it."""

    def __init__(self, secret: str = "secret.key") -> None:
        self.path = Path(secret)

    def start(self) -> None:
        if not self.path.exists():
            # Several ranks may try at once. A link is whole or not there, and only the first one succeeds.
            with tempfile.NamedTemporaryFile(buffering=0, dir=self.path.parent) as new, suppress(FileExistsError):
                new.write(os.urandom(SECRET_BYTES))
                os.link(new.name, self.path)
        self.secret = self.path.read_bytes()
        if len(self.secret) < SECRET_BYTES:
            # The path is left out, since hws hides the value of any option called `secret`.
            raise hws.InputError(f"the `secret` file has under {SECRET_BYTES} bytes; remove it to get a new one")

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
