"""A rival after PARTIES: serve every late VM at its likely bottleneck, from those with slack."""

from dataclasses import dataclass

from engine.agents.interface import Agent, Decision, Guest, Situation
from engine.agents.memory_market import affordable_sizes
from engine.changes import Proposal
from engine.samples import Counter, Resource


@dataclass(frozen=True, slots=True)
class Tuning:
    """Chosen for the least regret on the validation hosts."""

    late_slack: float = 0.05  # a VM with less is served
    donor_slack: float = 0.2  # a VM with more may give
    memory_step: float = 0.25  # of the VM's size, and at least 256 MiB
    busy_share: float = 0.7  # of its vCPUs: above this, CPU is the bottleneck
    idle_share: float = 0.4  # a vCPU is taken if the rest stay under this
    many_reads: float = 1.0  # for each request: above this, memory is a likely bottleneck
    blocked_steps: int = 10  # after a cut had to be undone


class SlackRule(Agent):
    def __init__(self, tuning: Tuning | None = None) -> None:
        self._tuning = tuning or Tuning()
        self._step = 0
        self._served: dict[str, tuple[Resource, float]] = {}  # with the slack it had then
        self._cut: dict[str, tuple[Resource, int, float]] = {}  # with its size and slack then
        self._blocked_until: dict[tuple[str, Resource], int] = {}

    def decide(self, situation: Situation) -> Decision:
        self._step += 1
        tuning = self._tuning
        slack = {guest.name: _slack(guest) for guest in situation.guests}
        used_cpus = sum(vm.rates.get(Counter.CPU, 0.0) for vm in situation.observation.vms)
        host_full = used_cpus > 0.85 * situation.observation.sample.cpus
        served, cut, self._served, self._cut = self._served, self._cut, {}, {}
        proposals: list[Proposal] = []
        memory: dict[str, tuple[float, str]] = {}
        short_mib = -situation.spendable_mib

        for guest in (each for each in situation.guests if slack[each.name] < tuning.late_slack):
            if guest.name in cut and slack[guest.name] < cut[guest.name][2] - 0.1:
                (resource, value), reason = cut[guest.name][:2], "late after a cut: undone"
                self._blocked_until[guest.name, resource] = self._step + tuning.blocked_steps
            elif grant := self._grant(guest, host_full, served.get(guest.name)):
                (resource, value), reason = grant, "late: more of its likely bottleneck"
                self._served[guest.name] = (resource, slack[guest.name])
            else:
                continue
            value = guest.clamp(resource, value)
            if resource is Resource.MEMORY:
                memory[guest.name] = (value, reason)
                short_mib += value - guest.sample.memory_mib
            elif value != guest.sample.size(resource):
                proposals.append(Proposal(guest.name, resource, value, reason))

        def spare(guest: Guest) -> float:
            return slack[guest.name] + 2 * (not self._reads_much(guest))

        for guest in sorted(situation.guests, key=spare, reverse=True):
            wanted_mib = short_mib if memory else 0
            busy = guest.name in self._served or any(each.vm == guest.name for each in proposals)
            if not busy and guest.name not in memory and (gift := self._gift(guest, wanted_mib)):
                resource, value = gift
                self._cut[guest.name] = (
                    resource,
                    guest.sample.size(resource) or 0,
                    slack[guest.name],
                )
                if resource is Resource.MEMORY:
                    memory[guest.name] = (value, "has slack")
                    short_mib -= guest.sample.memory_mib - value
                else:
                    proposals.append(Proposal(guest.name, resource, value, "has slack"))
        targets = {name: size_mib for name, (size_mib, _) in memory.items()}
        for name, mib in affordable_sizes(
            situation.guests, targets, situation.spendable_mib
        ).items():
            proposals.append(Proposal(name, Resource.MEMORY, mib, memory[name][1]))
        return Decision(tuple(proposals))

    def _grant(
        self, guest: Guest, host_full: bool, last: tuple[Resource, float] | None
    ) -> tuple[Resource, int] | None:
        sample, rates = guest.sample, guest.observation.rates
        busy = rates.get(Counter.CPU, 0.0) / max(sample.vcpus, 1)
        reading = self._reads_much(guest)
        likelihood = {
            Resource.VCPUS: busy / self._tuning.busy_share
            if busy > self._tuning.idle_share
            else 0.0,
            Resource.MEMORY: 9.0 if guest.observation.swapping else 1.0 if reading else 0.0,
            Resource.WEIGHT: 1.1 if host_full else 0.0,
        }
        if last and _slack(guest) <= last[1]:
            likelihood[last[0]] *= 0.5  # it did not help: try the next resource
        steps = {
            Resource.VCPUS: sample.vcpus + 1,
            Resource.MEMORY: sample.memory_mib + self._memory_step_mib(guest),
            Resource.WEIGHT: 2 * (sample.weight or 0),
        }
        for resource in sorted(likelihood, key=lambda each: -likelihood[each]):
            value = guest.clamp(resource, steps[resource])
            if likelihood[resource] > 0 and value > (sample.size(resource) or 0):
                return resource, value
        return None

    def _gift(self, guest: Guest, wanted_mib: int) -> tuple[Resource, int] | None:
        sample = guest.sample
        use = guest.observation.rates.get(Counter.CPU, sample.vcpus)
        offers = {
            Resource.MEMORY: sample.memory_mib - min(self._memory_step_mib(guest), wanted_mib),
            Resource.VCPUS: sample.vcpus - (use < self._tuning.idle_share * (sample.vcpus - 1)),
            Resource.WEIGHT: max((sample.weight or 0) // 2, 256) if _slack(guest) > 0.5 else 65535,
        }
        if _slack(guest) <= self._tuning.donor_slack:
            # Even a late VM can give memory that it does not read through.
            offers = {} if self._reads_much(guest) else {Resource.MEMORY: offers[Resource.MEMORY]}
        for resource, offer in offers.items():
            value = guest.clamp(resource, offer)
            free = self._blocked_until.get((guest.name, resource), 0) < self._step
            if free and value < (sample.size(resource) or 0):
                return resource, value
        return None

    def _reads_much(self, guest: Guest) -> bool:
        reads_per_s = guest.observation.rates.get(Counter.DISK_READS, 1e9)
        return reads_per_s > self._tuning.many_reads * (guest.standing.throughput or 100.0)

    def _memory_step_mib(self, guest: Guest) -> int:
        return max(int(self._tuning.memory_step * guest.sample.memory_mib), 256)


def _slack(guest: Guest) -> float:
    """1 - response / SLA. With no figures, a VM is late if it is starved and else left alone."""
    standing, observation = guest.standing, guest.observation
    if standing.response_ms is not None and standing.sla_ms is not None:
        return 1 - standing.response_ms / standing.sla_ms
    return -1.0 if observation.saturated or observation.swapping else 0.1
