"""AES-256-GCM under the operator's keys."""

import base64
import functools
import hashlib
import itertools
import secrets
from collections.abc import Mapping, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from proxy.config.settings import ConfigError

# A value begins with its key's id, a salt and a nonce.
_ID_END = 4
_SALT_END = _ID_END + 16
_NONCE_END = _SALT_END + 12


class Cipher:
    """The first key encrypts, and all decrypt.

    A busy store would use up one key's random nonces in days. So each process derives its own key, and counts.
    """

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._keys = {_derived(key, b"id")[:_ID_END]: key for key in keys}
        self.key_ids = [each.hex() for each in self._keys]
        self._header = next(iter(self._keys)) + secrets.token_bytes(_SALT_END - _ID_END)
        self._nonces = itertools.count()
        self._aes = functools.lru_cache(256)(lambda header: AESGCM(_derived(self._keys[header[:_ID_END]], header)))

    def encrypt(self, place: bytes, data: bytes | memoryview) -> bytes:
        nonce = next(self._nonces).to_bytes(_NONCE_END - _SALT_END)
        return b"".join((self._header, nonce, self._aes(self._header).encrypt(nonce, data, place)))

    def decrypt(self, place: bytes, value: bytes) -> bytes:
        try:
            return self._aes(value[:_SALT_END]).decrypt(value[_SALT_END:_NONCE_END], value[_NONCE_END:], place)
        except (InvalidTag, KeyError):
            raise ValueError("no key decrypts it in this place") from None

    def is_under_first_key(self, value: bytes) -> bool:
        return value[:_ID_END] == self._header[:_ID_END]


def cipher_from(environ: Mapping[str, str], variable: str | None) -> Cipher | None:
    """Raises ConfigError, which never quotes a key."""
    if variable is None:
        return None
    text = environ.get(variable, "").strip()
    keys = [_key_of(each) for each in text.split(",") if each.strip()]
    if keys and all(len(key) == 32 for key in keys):
        return Cipher(keys)
    problem = "must hold keys of 32 bytes in base64, separated by commas" if text else "is not set"
    advice = "make a key with: openssl rand -base64 32"
    raise ConfigError(f"store.key_env: the environment variable {variable} {problem}; {advice}")


def _key_of(text: str) -> bytes:
    """Either alphabet will do, with or without padding."""
    try:
        return base64.b64decode(text.strip().rstrip("=") + "=", altchars="-_", validate=True)
    except ValueError:
        return b""


def _derived(key: bytes, purpose: bytes) -> bytes:
    return hashlib.blake2b(purpose, key=key, digest_size=32).digest()
