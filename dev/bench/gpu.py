"""The first visible GPU, as NVML sees it (the nvidia-ml-py package)."""

import contextlib
import os
import threading
from collections.abc import Iterator

import pynvml


class Gpu:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"
        if pynvml.nvmlDeviceGetCount() == 1:
            first = "0"  # inside a container, the variable may still hold the machine's numbering
        if first.isdigit():
            self.handle = pynvml.nvmlDeviceGetHandleByIndex(int(first))
        else:
            self.handle = pynvml.nvmlDeviceGetHandleByUUID(first)
        self.name = str(pynvml.nvmlDeviceGetName(self.handle))
        self.peak_bytes = 0

    def used_bytes(self) -> int:
        """On the whole device, as nvidia-smi shows it. The first version also counts the driver's reserve."""
        try:
            return int(pynvml.nvmlDeviceGetMemoryInfo(self.handle, version=pynvml.nvmlMemory_v2).used)
        except pynvml.NVMLError:
            return int(pynvml.nvmlDeviceGetMemoryInfo(self.handle).used)

    @contextlib.contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Keeps `peak_bytes` up to date."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.1):
                self.peak_bytes = max(self.peak_bytes, self.used_bytes())

        self.peak_bytes = 0
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
