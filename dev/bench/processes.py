"""Running a trainer while watching its output and its memory."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
TORCH_TRAINER = [sys.executable, "-m", "dev.bench.torch_trainer"]
NANOCHAT_TRAINER = [sys.executable, "-m", "dev.bench.nanochat_trainer"]
HF_TRAINER = [sys.executable, "-m", "dev.bench.hf_trainer"]
UNSLOTH_TRAINER = [sys.executable, "-m", "dev.bench.unsloth_trainer"]


class TrainerError(Exception):
    pass


class Trainer:
    """A process that ends with its `with` block at the latest, together with its children."""

    def __init__(self, command: Sequence[str], folder: Path, timeout: float) -> None:
        self.command = " ".join(command)
        self.timeout = timeout
        self.started = time.monotonic()
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        # C programs hold back what they print into a pipe, unless stdbuf tells them not to.
        self.process = subprocess.Popen(
            ["stdbuf", "-oL", *command],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.__exit__(None, None, None)

    def lines(self) -> Iterator[tuple[float, str]]:
        """Each line with the seconds from the start to its arrival. Raises on a failure or a timeout."""
        assert self.process.stdout
        pipe, pending = self.process.stdout.fileno(), b""
        latest: deque[str] = deque(maxlen=15)
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while True:
                remaining = self.started + self.timeout - time.monotonic()
                if remaining <= 0 or not selector.select(remaining):
                    problem = f"took more than {self.timeout:g} s"
                    break
                chunk, arrival = os.read(pipe, 65536), time.monotonic() - self.started
                if not chunk:
                    if self.process.wait() == 0:
                        return
                    problem = f"ended with status {self.process.returncode}"
                    break
                *complete, pending = (pending + chunk).split(b"\n")
                for line in complete:
                    latest.append(line.decode(errors="replace"))
                    yield arrival, latest[-1]
        raise TrainerError("\n    ".join([f"{self.command} {problem}:", *latest]))

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
