import http.client
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import anyio
import pytest

from engine.probes.collector import open_probes
from engine.probes.log_file import LogFile
from engine.probes.log_format import line_format
from engine.probes.log_lines import LogTally
from tests.probes.support import (
    PATIENCE_S,
    free_port,
    gather,
    profile_with,
    wait_for_port,
    web_when,
)

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not NGINX, reason="nginx is not installed")]

FORMAT = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent" $request_time'
)
CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{}}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    log_format timed '{format}';
    access_log access.log timed;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 200 ok; }}
        location /broken {{ return 503; }}
    }}
}}
"""


@contextmanager
def nginx(folder, port):
    (folder / "nginx.conf").write_text(CONFIG.format(format=FORMAT, port=port))
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            wait_for_port(port)
            yield process
        finally:
            process.terminate()


def get(port, path="/", times=1, dawdle_s=0.0):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.connect()
        for _ in range(times):
            connection.send(f'GET {path} HTTP/1.1\r\nUser-Agent: "x" 9.999\r\n'.encode())
            time.sleep(dawdle_s)
            connection.send(b"Host: test\r\n\r\n")
            with http.client.HTTPResponse(connection.sock) as response:
                response.begin()
                response.read()


@pytest.mark.parametrize("template", [None, FORMAT])
async def test_every_request_counts_once_through_rotation_and_restart(tmp_path, template):
    port, log = free_port(), tmp_path / "access.log"
    source = LogFile(log, LogTally(line_format("nginx", template), keep_buckets=True))
    with nginx(tmp_path, port) as server:
        await source.read()
        get(port, times=9)
        get(port, dawdle_s=0.5)
        get(port, "/broken", times=5)
        requests = await gather(source, 15)
        assert (requests.served.count, requests.failed.count) == (10, 5)
        assert requests.response_ms(50) < 100 < requests.response_ms(99) < 9999

        log.rename(tmp_path / "access.log.1")
        log.touch()  # as logrotate's `create` does; nginx still writes to the old file
        await source.read()
        get(port, times=7)
        server.send_signal(signal.SIGUSR1)
        sent = 7
        with anyio.fail_after(PATIENCE_S):
            while not log.stat().st_size:
                await anyio.to_thread.run_sync(get, port)
                sent += 1
        assert (await gather(source, sent)).served.count == sent

        os.truncate(log, 0)  # copytruncate
        assert (await source.read()).requests is None
        get(port, times=4)
        assert (await gather(source, 4)).served.count == 4
    with nginx(tmp_path, port):
        get(port, times=6)
        assert (await gather(source, 6)).served.count == 6
    await source.aclose()


@pytest.mark.parametrize("where", ['path = "access.log"', 'command = ["tail","-Fn0","access.log"]'])
async def test_load_then_failures_then_quiet_as_a_profile_sees_them(tmp_path, where):
    port = free_port()
    profile = profile_with(tmp_path, f'kind = "nginx"\nevery = "50ms"\n{where}')

    def under_load(path, condition):
        def check(web):
            get(port, path)
            return condition(web)

        return check

    with nginx(tmp_path, port):
        async with open_probes(profile) as probes:
            busy = await web_when(probes, under_load("/", lambda web: web.throughput), 0.3)
            assert busy.response_ms is not None
            all_fail = under_load("/broken", lambda _: "fails" in probes.problems().get("web", ""))
            assert (await web_when(probes, all_fail, 0.3)).throughput is None
            quiet = await web_when(probes, lambda web: web.throughput == 0, 0.3)
            assert (quiet.response_ms, probes.problems()) == (None, {})
