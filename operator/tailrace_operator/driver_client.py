"""The operator's HTTP client for one attempt's driver."""

import math
import time
from http import HTTPStatus

import aiohttp
from tailrace.spec.pod_api import CONTROL_PATH, CONTROL_PORT, ControlRequest, DriverReport

_TIMEOUT = aiohttp.ClientTimeout(total=5, sock_connect=2)
_MOST_BYTES = 1 << 20


class DriverClient:
    def __init__(self, http: aiohttp.ClientSession, token: str, attempt: int) -> None:
        self._http, self._token, self.attempt = http, token, attempt
        self.report: DriverReport | None = None
        self._silent_since: float | None = None

    @property
    def silent_s(self) -> float:
        """Seconds since the first failed call. Pauses of the operator itself do not count."""
        return 0 if self._silent_since is None else time.monotonic() - self._silent_since

    async def exchange(self, ip: str, control: ControlRequest) -> None:
        url = f"http://{f'[{ip}]' if ':' in ip else ip}:{CONTROL_PORT}{CONTROL_PATH}"
        began, headers = time.monotonic(), {"Authorization": f"Bearer {self._token}"}
        try:
            async with self._http.post(
                url,
                data=control.as_json(),
                headers=headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
                auto_decompress=False,
            ) as response:
                if response.status == HTTPStatus.UNAUTHORIZED:
                    began = (
                        self._silent_since
                    ) = -math.inf  # The pod's token came from an older key.
                # The pod runs an image of the user's choice, and must not flood the operator.
                if response.ok and (response.content_length or math.inf) <= _MOST_BYTES:
                    self.report = DriverReport.model_validate_json(await response.read())
                    self._silent_since = None
                    return
        except (aiohttp.ClientError, TimeoutError, ValueError):
            pass
        self._silent_since = began if self._silent_since is None else self._silent_since
