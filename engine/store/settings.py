"""The profile's [history] and [metrics] tables."""

from ipaddress import IPv4Address

from pydantic import Field, IPvAnyAddress

from engine.settings import Mebibytes, Seconds, Section


class HistorySettings(Section):
    enabled: bool = True
    keep_s: Seconds = Field(35 * 86400.0, alias="keep")
    keep_replay_s: Seconds = Field(7 * 86400.0, alias="keep_replay")
    max_size_mib: Mebibytes = Field(512, ge=1)


class MetricsSettings(Section):
    address: IPvAnyAddress = IPv4Address("127.0.0.1")
    port: int = Field(9793, ge=1, le=65535)
