"""The default agent with one part taken out, as factories for a comparison."""

from dataclasses import replace

import numpy as np

from engine.agents.vconf.agent import VconfAgent
from engine.agents.vconf.features import SURGES, squash, unsquash
from engine.agents.vconf.networks import Q_FILE, REWARD_FILE, input_names, load_networks, no_opinion
from engine.agents.vconf.tuning import Tuning
from engine.shipped import shipped_folder


def textbook_reward(rows):
    """An M/M/1 queue for the CPU, plus a disk time in proportion to the I/Os."""
    column = dict(zip(input_names()[REWARD_FILE], rows.astype(float).T, strict=True))

    def stretch(busy):
        return 1 / np.maximum(1 - busy, 0.02) + 50 * np.maximum(busy - 0.98, 0)

    on_cpu = np.minimum(np.exp(column["cpu_share_of_response"]) * stretch(column["busy_now"]), 0.95)
    on_disk = np.minimum(np.exp(column["io_share_of_response"]), 1 - on_cpu)

    def response(load):
        cpu_ratio = stretch(load * column["busy"]) / stretch(column["busy_now"])
        io_ratio = np.exp(unsquash(column["io_ratio"]))
        return np.log(1 + on_cpu * (cpu_ratio - 1) + on_disk * (io_ratio - 1) + 1e-6)

    zero = 0 * on_cpu
    surges = [response(load) - response(1) for load in SURGES]
    return squash(np.stack([response(1), zero, *surges, zero], axis=1))


def next_interval_only(rows):
    """The risk that the predicted response, with noise, is over the SLA."""
    lateness = unsquash(rows[:, input_names()[Q_FILE].index("lateness")].astype(float))
    return (lateness / 0.1)[:, None]


def without_reward_network(profile, rng):
    """The interplay network goes too, since it corrects the reward network's own errors."""
    shipped = load_networks(shipped_folder("models"))
    networks = replace(shipped, reward=textbook_reward, interplay=no_opinion)
    return VconfAgent(profile, networks=networks)


def without_interplay(profile, rng):
    networks = replace(load_networks(shipped_folder("models")), interplay=no_opinion)
    return VconfAgent(profile, networks=networks)


def without_q_networks(profile, rng):
    """The predicted response gets the whole stake that the CPU and memory networks had."""
    networks = replace(load_networks(shipped_folder("models")), q=next_interval_only)
    nothing = (0, 0)
    tuning = Tuning(
        next_reads_stake=1,
        late_memory_stakes=nothing,
        calm_memory_stakes=nothing,
        cpu_stakes=nothing,
    )
    return VconfAgent(profile, tuning, networks)


class _Forgetful(VconfAgent):
    def decide(self, situation):
        self.load(b"{}")
        return super().decide(situation)


def without_online_learning(profile, rng):
    return _Forgetful(profile)


def without_recognition(profile, rng):
    """It keeps nothing of earlier workloads: no scenes, miss curves or peaks."""
    return VconfAgent(profile, Tuning(workloads_kept=1, peak_fade=20))


ABLATIONS = {
    "no reward network": without_reward_network,
    "no Q networks": without_q_networks,
    "no online learning": without_online_learning,
    "no recognition": without_recognition,
}
