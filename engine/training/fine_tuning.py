"""Adapts the reward network to one host, from the changes in its recorded history."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from sklearn.neural_network import MLPRegressor

from engine.agents.interface import Guest
from engine.agents.vconf.features import as_rows, move_columns, squash, state_columns
from engine.agents.vconf.networks import (
    FILES,
    REWARD_FILE,
    THROUGHPUT_GAIN,
    Network,
    input_names,
    load_networks,
    network_path,
)
from engine.agents.vconf.reading import read_all
from engine.agents.vconf.signals import Signals, signals_of
from engine.errors import InputError
from engine.inference import OnnxModel
from engine.observation import VmObservation
from engine.samples import Counter, Role, VmSample, WeightScale
from engine.scoring import Standing
from engine.snapshot import Snapshot, VmView
from engine.store.history_reader import History
from engine.training.agent_networks import (
    Progress,
    fit,
    network_options,
    response_errors,
    to_onnx,
    write_networks,
)
from engine.training.agent_rows import Examples, reward_examples
from engine.training.experience import random_batch

FEWEST_CHANGES = 20
EPOCHS = 8
REHEARSED_BATCHES = 12  # simulated experience, so that the network keeps what history never shows
RECORDED_SHARE = 0.15  # of the training rows


def snapshots_around_changes(history: History) -> Iterator[Snapshot]:
    query = "SELECT step + d FROM steps, (SELECT -1 d UNION SELECT 0 UNION SELECT 1) WHERE changed"
    wanted = history.rows(f"SELECT step FROM snapshots WHERE step IN ({query}) ORDER BY step")
    return (history.snapshot(step) for (step,) in wanted)


def fine_tune(
    snapshots: Iterable[Snapshot], start: Path, folder: Path, seed: int, progress: Progress
) -> dict[str, float]:
    """The latest quarter of the changes is held out. Nothing is written unless it gains."""
    network = load_networks(start).reward
    parts = [part for pair in pairwise(snapshots) if (part := _examples(*pair, network))]
    count = sum(len(part.inputs) for part in parts)
    if count < FEWEST_CHANGES or len(parts) < 4:
        raise InputError(
            f"the history holds {count} changes to VMs with a probe under steady load; "
            f"fine-tuning needs {FEWEST_CHANGES}"
        )
    split = len(parts) * 3 // 4
    recorded, held_out = Examples.joined(parts[:split]), Examples.joined(parts[split:])
    rng = np.random.default_rng(seed)
    simulated = [reward_examples(rng, random_batch(rng)) for _ in range(REHEARSED_BATCHES)]
    repeats = RECORDED_SHARE * sum(len(part.inputs) for part in simulated) / len(recorded.inputs)
    training = Examples.joined(simulated + [recorded] * math.ceil(repeats))

    tensors = onnx.load(start / REWARD_FILE).graph.initializer
    weights = [onnx.numpy_helper.to_array(each) for each in tensors if len(each.dims) == 2]
    layers = tuple(each.shape[1] for each in weights[:-2:2])
    options = network_options(seed) | {"learning_rate_init": 2e-4}
    tuned = MLPRegressor(hidden_layer_sizes=layers, **options)
    fit(tuned, training, EPOCHS, rng, lambda: progress(1), weights)
    content = to_onnx(tuned, input_names()[REWARD_FILE])
    quality = {
        "recorded_changes": count,
        "response_error_before": response_errors(network, held_out)["response_error"],
        **response_errors(OnnxModel(content, REWARD_FILE), held_out),
    }
    if quality["response_error"] < quality["response_error_before"]:
        kept = {file: network_path(start, file).read_bytes() for file in FILES}
        write_networks(folder, kept | {REWARD_FILE: content}, quality)
    return quality


def _examples(before: Snapshot, after: Snapshot, network: Network) -> Examples | None:
    old, new = _guests(before), _guests(after)
    consecutive = after.step == before.step + 1 and not (before.error or after.error)
    if not (consecutive and old) or [vm.name for vm in old] != [vm.name for vm in new]:
        return None
    resized = np.array([_sizes(a) != _sizes(b) for a, b in zip(old, new, strict=True)])
    if not resized.any():
        return None
    now, then = _signals(before, old), _signals(after, new)
    log_response = np.log(then.response_s / now.response_s)
    log_throughput = np.log(then.throughput / now.throughput)
    # Throughput that moves with response time is a change of load, not an effect of the change.
    same_load = (np.abs(log_throughput) < 0.08) | (log_throughput * log_response < -0.02)
    usable = resized & same_load & np.isfinite(log_response)
    if not usable.any():
        return None
    move = now.with_ios(now.together(then.vcpus, then.weight), then.ios)
    inputs = as_rows({**state_columns(now), **move_columns(now, move)})[usable]
    targets = network(inputs)  # history says nothing of surges: those outputs stay as they are
    targets[:, 0] = squash(log_response[usable])
    targets[:, 1] = squash(THROUGHPUT_GAIN * log_throughput[usable])
    return Examples(inputs, targets.astype(np.float32))


def _guests(snapshot: Snapshot) -> list[VmView]:
    return [vm for vm in snapshot.vms if vm.role is Role.GUEST and vm.cpu_use is not None]


def _sizes(vm: VmView) -> tuple[int, int, int | None]:
    return vm.memory_mib, vm.vcpus, vm.weight


def _signals(snapshot: Snapshot, views: list[VmView]) -> Signals:
    guests = list(map(_guest, views))
    others_use = (snapshot.cpu_use or 0.0) - sum(vm.cpu_use or 0.0 for vm in views)
    scale = WeightScale(per_vcpu=snapshot.weight_per_vcpu)
    vms = [(each.sample, reading) for each, reading in zip(guests, read_all(guests), strict=True)]
    return signals_of(vms, snapshot.cpus, others_use, scale)


def _guest(vm: VmView) -> Guest:
    sample = VmSample(
        "", vm.name, vm.memory_mib, vm.max_memory_mib, vm.vcpus, vm.max_vcpus, vm.weight
    )
    rates = {
        Counter.CPU: vm.cpu_use,
        Counter.CPU_WAIT: vm.cpu_wait,
        Counter.DISK_READS: vm.disk_iops,
    }
    known = {counter: rate for counter, rate in rates.items() if rate is not None}
    standing = Standing(vm.score, vm.throughput, vm.response_ms, vm.sla_ms)
    return Guest(VmObservation(sample, known), standing, {})
