"""Fetches a Prometheus endpoint. No message shows its URL's password, path or query."""

import logging
import ssl
from functools import cache
from pathlib import Path

import httpx

from engine.probes.reading import ProbeError

MAX_PAGE_BYTES = 32 * 2**20

logging.getLogger("httpx").setLevel(logging.WARNING)  # at INFO it logs every URL in full


class Endpoint:
    def __init__(self, url: str, token_file: Path | None, ca_file: Path | None) -> None:
        self._url = url
        self._token_file = token_file
        self._ca_file = ca_file
        self._client: httpx.AsyncClient | None = None

    async def fetch(self) -> str:
        try:
            url = httpx.URL(self._url)
        except httpx.InvalidURL:
            raise ProbeError("the URL is not valid") from None
        server = url.netloc.decode()
        try:
            # No proxy from the environment, and no redirects: only the profile says where to go.
            self._client = self._client or httpx.AsyncClient(
                verify=_trust(self._ca_file), trust_env=False, timeout=None
            )
            async with self._client.stream("GET", url, headers=self._headers()) as response:
                if response.status_code != httpx.codes.OK:
                    raise ProbeError(f"{server} answered with HTTP {response.status_code}")
                page = bytearray()
                async for chunk in response.aiter_raw():
                    page += chunk
                    if len(page) > MAX_PAGE_BYTES:
                        raise ProbeError(f"{server} sent over {MAX_PAGE_BYTES // 2**20} MiB")
        except httpx.ConnectError as error:
            raise ProbeError(f"cannot connect to {server}: {error}") from None
        except httpx.HTTPError as error:  # its text may quote the request's headers
            raise ProbeError(f"the request to {server} failed: {type(error).__name__}") from None
        except OSError as error:
            raise ProbeError(f"cannot read token_file or ca_file: {error.strerror}") from None
        return page.decode("utf-8-sig", errors="replace")

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    def _headers(self) -> dict[bytes, bytes]:
        # Not compressed, so that the size limit also bounds memory.
        headers = {b"Accept": b"text/plain; version=0.0.4", b"Accept-Encoding": b"identity"}
        if self._token_file is not None:  # read each time, since tokens are rotated
            headers[b"Authorization"] = b"Bearer " + self._token_file.read_bytes().strip()
        return headers


@cache
def _trust(ca_file: Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)
