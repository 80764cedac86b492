"""Bearer tokens, which all of a process's clients share."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tailrace.errors import Unavailable

# The clients log in again when 80 to 95% of a token's life is over, and must find a new one then.
_RENEWAL_SHARE = 0.5
_RETRY_S = 1.0


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires_at: float


class Tokens:
    def __init__(self, fetch: Callable[[], Token], extensions: Mapping[str, str] = {}) -> None:
        self._fetch, self.extensions = fetch, dict(extensions)
        self._lock, self._token, self._renew_at = threading.Lock(), Token("", 0), -math.inf

    def current(self) -> Token:
        """While the issuer is away, the last token serves until it expires."""
        with self._lock:
            if (now := time.time()) >= min(self._renew_at, self._token.expires_at):
                try:
                    self._token = self._fetch()
                    self._renew_at = now + (self._token.expires_at - now) * _RENEWAL_SHARE
                except Unavailable:
                    if (left_s := self._token.expires_at - time.time()) <= 0:
                        raise
                    self._renew_at = time.time() + max(_RETRY_S, left_s / 4)
            return self._token

    def __call__(self, _config: str | None) -> tuple[str, float, str, dict[str, str]]:
        """As librdkafka's `oauth_cb`. The brokers take the user's name from the token."""
        token = self.current()
        return token.value, token.expires_at, "tailrace", self.extensions
