"""Clients of the lab's servers. They time each request, and publish the times for Prometheus."""

import http.client
import random
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Histogram, start_http_server

THINK_S = 3.0  # on average, between a reply and the client's next request
METRIC = "lab_request_duration_seconds"


@dataclass(frozen=True)
class Role:
    clients: int
    cpu_ms: int
    blocks: int = 0
    data_mib: int = 1


CPU_BOUND = Role(clients=20, cpu_ms=150)  # 0.95 CPUs: more would leave dom0 no real core
DATA_BOUND = Role(clients=20, cpu_ms=2, blocks=6, data_mib=560)
LIGHT = Role(clients=4, cpu_ms=10)
MOST_CLIENTS = 20


@dataclass(frozen=True)
class Reply:
    vm: str
    time_s: float
    response_ms: float
    ok: bool


class Load:
    """Set `roles` at any time to change what the clients ask for."""

    def __init__(self, roles):
        self.roles = roles
        self.replies = []
        self.registry = CollectorRegistry()
        self.stopped = threading.Event()
        self._histogram = Histogram(METRIC, "Response time", ["vm", "code"], registry=self.registry)

    def be_client(self, vm, port, number, seed):
        rng = random.Random(f"{seed} {vm} {number}")
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        while not self.stopped.wait(rng.expovariate(1 / THINK_S)):
            role, began_s = self.roles[vm], time.monotonic()
            if number >= role.clients:
                continue
            try:
                connection.request("GET", f"/{role.cpu_ms}/{role.blocks}/{role.data_mib}")
                with connection.getresponse() as response:
                    status = response.status
            except (OSError, http.client.HTTPException):
                connection.close()
                status = 504
            now_s = time.monotonic()
            self._histogram.labels(vm, status).observe(now_s - began_s)
            self.replies.append(Reply(vm, now_s, 1000 * (now_s - began_s), status == 200))
        connection.close()


@contextmanager
def running_load(ports, roles, seed):
    load = Load(roles)
    metrics, _ = start_http_server(0, "127.0.0.1", load.registry)
    load.metrics_url = f"http://127.0.0.1:{metrics.server_port}/metrics"
    clients = [
        threading.Thread(target=load.be_client, args=(vm, port, number, seed), daemon=True)
        for vm, port in ports.items()
        for number in range(MOST_CLIENTS)
    ]
    for client in clients:
        client.start()
    try:
        yield load
    finally:
        load.stopped.set()
        for client in clients:
            client.join()
        metrics.shutdown()
        metrics.server_close()
