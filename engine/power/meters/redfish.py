"""A BMC's Redfish service."""

import base64
from collections.abc import Callable

import anyio
from pydantic import BaseModel, Field, ValidationError

from engine.errors import HostError
from engine.power.meters.meter import PolledMeter
from engine.power.settings import PowerSettings
from engine.probes.endpoint import Endpoint


class _PowerControl(BaseModel):
    watts: float | None = Field(None, alias="PowerConsumedWatts")


class _Sensor(BaseModel):
    watts: float | None = Field(None, alias="Reading")


class _Resource(BaseModel):
    controls: list[_PowerControl] = Field([], alias="PowerControl")
    sensor: _Sensor | None = Field(None, alias="PowerWatts")


def parse_redfish(page: str) -> float:
    """Later PowerControl entries are parts of the first, such as its CPUs, so none is added."""
    try:
        resource = _Resource.model_validate_json(page)
    except ValidationError:
        raise HostError("the answer is not a Redfish resource") from None
    source = resource.controls[0] if resource.controls else resource.sensor
    if source is None or source.watts is None:
        raise HostError(
            "no power reading there; `url` should end in /Chassis/ID/Power or /EnvironmentMetrics"
        )
    return source.watts


class _RedfishEndpoint(Endpoint):
    def __init__(self, url: str, settings: PowerSettings) -> None:
        super().__init__(url, None, settings.ca_file)
        self._settings = settings

    def _headers(self) -> dict[bytes, bytes]:
        headers = super()._headers() | {b"Accept": b"application/json"}
        user, path = self._settings.user, self._settings.password_file
        if user is not None and path is not None:
            try:
                password = path.read_bytes().rstrip(b"\r\n")
            except OSError as error:
                raise HostError(f"cannot read password_file: {error.strerror}") from error
            headers[b"Authorization"] = b"Basic " + base64.b64encode(
                user.encode() + b":" + password
            )
        return headers


class RedfishMeter(PolledMeter):
    label = "Redfish"

    def __init__(self, url: str, settings: PowerSettings) -> None:
        self._url = url
        self._settings = settings

    async def read(self) -> float:
        return parse_redfish(await self._endpoint.fetch())

    async def watch(self, report: Callable[[float], None], every_s: float) -> None:
        self._endpoint = _RedfishEndpoint(self._url, self._settings)
        try:
            await super().watch(report, every_s)
        finally:
            with anyio.move_on_after(2, shield=True):
                await self._endpoint.aclose()
