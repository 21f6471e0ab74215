"""One look at a Xen host, with a number of commands that does not depend on its guests."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from engine.errors import HostError
from engine.hosts.runner import CommandError, Runner
from engine.hosts.xen import xenstore, xl

SURVEY_PERIOD_S = 30.0
MOST_PATHS = 3000  # over ssh they are one argument, of which Linux takes 128 KiB

LIST_XL_PROCESSES = ("sh", "-c", "pgrep -ax xl; true")
_LIST_DOMAINS = ("xl", "list", "-v")
_INFO = ("xl", "info")


@dataclass(frozen=True, slots=True)
class Survey:
    """What changes seldom and costs most to read."""

    time_s: float
    host_clock_s: float  # dom0's wall clock at that time, at least
    vcpus: Mapping[int, Sequence[xl.Vcpu]]  # by domid
    pools: Sequence[xl.Pool]
    xl_processes: str
    helper_domids: frozenset[int]


@dataclass(frozen=True, slots=True)
class Reading:
    began_s: float
    time_s: float
    domains: Sequence[xl.Domain]
    shares: Mapping[int, xl.Share]
    store: Mapping[str, str]
    info: xl.Info
    survey: Survey

    def keys(self, domain: xl.Domain) -> xenstore.DomainKeys:
        return xenstore.DomainKeys(self.store, domain)


class XenReader:
    """Free memory is read after the domains, so that growth in between is never missed."""

    def __init__(self, runner: Runner, clock: Callable[[], float]) -> None:
        self._runner = runner
        self._clock = clock
        self._latest: Reading | None = None

    async def read(self) -> Reading:
        # After a failure the host may have rebooted, so the next reading starts afresh.
        latest, self._latest = self._latest, None
        if latest and self._clock() - latest.survey.time_s < SURVEY_PERIOD_S:
            self._latest = await self._update(latest)
        self._latest = self._latest or await self._read_all()
        return self._latest

    async def _update(self, latest: Reading) -> Reading | None:
        """None if a domain or a key has come or gone."""
        began_s = self._clock()
        paths = [path for each in latest.domains for path in latest.keys(each).changing_paths]
        if len(paths) > MOST_PATHS:
            return None
        in_use = {pool.scheduler for pool in latest.survey.pools}
        list_shares = _list_shares([each for each in xl.WEIGHTED_SCHEDULERS if each in in_use])
        try:
            values, domains, *shares, info = await self._runner.run_all(
                [("xenstore-read", *paths), _LIST_DOMAINS, *list_shares, _INFO]
            )
        except CommandError:
            return None
        lines = values.split("\n")[:-1]
        listed = xl.parse_domains(domains)
        if len(lines) != len(paths) or _roster(listed) != _roster(latest.domains):
            return None
        return replace(
            latest,
            began_s=began_s,
            time_s=self._clock(),
            domains=listed,
            shares=xl.parse_shares("".join(shares)),
            store={**latest.store, **dict(zip(paths, lines, strict=True))},
            info=xl.parse_info(info),
        )

    async def _read_all(self) -> Reading:
        began_s = self._clock()
        domains, listing, vcpus, pools, processes, *shares, info, date = await self._runner.run_all(
            [
                *(_LIST_DOMAINS, xenstore.LIST_COMMAND, ("xl", "vcpu-list")),
                *(("xl", "cpupool-list"), LIST_XL_PROCESSES),
                *(*_list_shares(xl.WEIGHTED_SCHEDULERS), _INFO, ("date", "+%s")),
            ]
        )
        now_s = self._clock()
        if (host_clock_s := xenstore.whole_number(date.strip())) is None:
            raise HostError(f"`date +%s` printed {date[:40]!r}")
        store = xenstore.parse_listing(listing)
        vcpus_by_domid: dict[int, list[xl.Vcpu]] = {}
        for vcpu in xl.parse_vcpus(vcpus):
            vcpus_by_domid.setdefault(vcpu.domid, []).append(vcpu)
        survey = Survey(
            now_s, host_clock_s, vcpus_by_domid, xl.parse_pools(pools), processes, _helpers(store)
        )
        listed, weights = xl.parse_domains(domains), xl.parse_shares("".join(shares))
        return Reading(began_s, now_s, listed, weights, store, xl.parse_info(info), survey)


def is_leaving(xl_processes: str, name: str, domid: int) -> bool:
    """Only the `xl` process that moves or saves a live guest shows that it is under way."""
    for arguments in re.findall(r"xl(?: -\w+)* (?:migrate|save|remus)( .*)", xl_processes):
        if f" {name} " in f"{arguments} " or f" {domid} " in f"{arguments} ":
            return True
    return False


def _list_shares(schedulers: Sequence[str]) -> list[tuple[str, ...]]:
    return [("xl", f"sched-{scheduler}") for scheduler in schedulers]


def _roster(domains: Sequence[xl.Domain]) -> list[tuple[object, ...]]:
    # A domain is paused while it is built, and its keys are complete once it runs.
    return [(each.domid, each.name, each.uuid, "p" in each.state) for each in domains]


def _helpers(store: Mapping[str, str]) -> frozenset[int]:
    """Stub, xenstore and driver domains."""
    domids = set()
    for path, value in store.items():
        if re.fullmatch(r"/local/domain/\d+/image/device-model-domid|/tool/xenstored/domid", path):
            domids.add(xenstore.whole_number(value) or 0)
        elif serves_others := re.fullmatch(r"/local/domain/(\d+)/backend/(vbd|vif)/\d+", path):
            domids.add(int(serves_others[1]))
    return frozenset(domids)
