"""A real `vllm serve` on loopback, for as long as a `with` block lasts."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import httpx
import psutil
from openai import OpenAI
from websockets.sync.client import ClientConnection, connect

VLLM = (str(Path(sys.executable).with_name("vllm")),)
ROUTER = str(Path(sys.executable).with_name("vllm-router"))
START_SECONDS = 1800  # the first start may download the model
# By default the server and its clients both drop a connection after 5 idle seconds, and race.
ENV = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "3600"}
PLUGIN = ("--plugin", "objectstream")


@dataclass(eq=False)
class Server:
    url: str
    key: str
    process: subprocess.Popen[bytes]
    log: Path
    headers: Mapping[str, str] | None = None  # of its clients

    @cached_property
    def http(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.key}", **(self.headers or {})}
        return httpx.Client(base_url=self.url, headers=headers, timeout=None)

    @cached_property
    def openai(self) -> OpenAI:
        options = {"timeout": None, "max_retries": 0, "default_headers": self.headers}
        return OpenAI(base_url=f"{self.url}/v1", api_key=self.key, **options)

    @cached_property
    def model(self) -> str:
        return self.openai.models.list().data[0].id

    @property
    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def peak_memory_bytes(self) -> int:
        """Peak resident memory since the last call, summed over the server's processes."""
        kilobytes = 0
        for process in self.processes:
            folder = Path(f"/proc/{process.pid}")
            kilobytes += int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])
            (folder / "clear_refs").write_text("5")  # starts the next peak afresh
        return kilobytes << 10

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def kill(self) -> None:
        """kill -9, for all its processes."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def socket(self, **options: Any) -> ClientConnection:
        url = self.url.replace("http", "ws", 1) + "/v1/video/chat/stream"
        headers = {"Authorization": f"Bearer {self.key}"}
        return connect(url, **{"additional_headers": headers, "proxy": None} | options)

    def metric(self, name: str) -> float:
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(x.split()[-1]) for x in lines if x.startswith((name + "{", name + " ")))


def configured(**settings: Any) -> tuple[str, ...]:
    return *PLUGIN, "--objectstream-config", json.dumps(settings, default=str)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serve(
    model: str | Path,
    *flags: str,
    keys: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    command: Sequence[str] = VLLM,
    cwd: Path | None = None,
    port: int | None = None,
) -> Iterator[Server]:
    port = port or free_port()
    flags += ("--host", "127.0.0.1", "--port", str(port), *(("--api-key", *keys) if keys else ()))
    with TemporaryDirectory() as state:
        env = {**ENV, "XDG_STATE_HOME": state, **(env or {})}
        with _running([*command, "serve", str(model), *flags], port, keys, env, cwd) as server:
            yield server


def route(urls: Sequence[str], keys: Sequence[str] = ()) -> AbstractContextManager[Server]:
    """vllm-router, as docs/operations.md has it."""
    port = free_port()
    command = [ROUTER, "--policy", "consistent_hash", "--disable-retries"]
    command += ["--disable-circuit-breaker", "--health-failure-threshold", "1000000000"]
    command += ["--worker-urls", *urls, "--worker-startup-check-interval", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    return _running(command, port, keys, {}, None)


@contextmanager
def _running(
    command: Sequence[str], port: int, keys: Sequence[str], env: Mapping[str, str], cwd: Path | None
) -> Iterator[Server]:
    with NamedTemporaryFile(prefix="vllm-", suffix=".log") as log:
        process = subprocess.Popen(
            command,
            stdout=log,
            stderr=subprocess.STDOUT,
            env={**os.environ, **env},
            cwd=cwd,
            start_new_session=True,
        )
        key = keys[0] if keys else "unused"
        server = Server(f"http://127.0.0.1:{port}", key, process, Path(log.name))
        try:
            _wait_until_up(server)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            server.kill()


def _wait_until_up(server: Server) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if server.http.get("/health", timeout=5).is_success:
                return
        time.sleep(0.5)
    raise RuntimeError(f"The server did not start:\n{server.log.read_text()[-6000:]}")
