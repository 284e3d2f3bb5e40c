"""What the local engine's login adds to a start and to a request: `python -m benchmarks.login`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

from benchmarks import report
from quadlens.plugin.connection import Engine, connect
from quadlens.plugin.local import node
from quadlens.plugin.local.install import install
from quadlens.plugin.local.login import USER, Login
from quadlens.plugin.local.security import with_plugin
from tests.engines import scratch_folder

REQUESTS = 4000


@contextmanager
def _started(login: Login | None) -> Iterator[Engine]:
    program, address = with_plugin(install()) if login else install(), node.free_address()
    with scratch_folder() as folder:
        begun = time.perf_counter()
        settings, files = (login.settings, login.files()) if login else (None, None)
        process = node.launch(program, folder, address, heap="1g", settings=settings, files=files)
        try:
            node.wait_until_ready(process, folder, address, login.header if login else "")
            took, worked = time.perf_counter() - begun, sum(process.cpu_times()[:2])
            print(f"Start {'with' if login else 'without'} the login: {took:.1f} s, {worked:.1f} s of processor time")
            engine = connect("http://{}:{}".format(*address), basic_auth=login and (USER, login.password))
            engine.request("PUT", "/one/_doc/1", {"n": 1}, params={"refresh": True})
            yield engine
        finally:
            node.terminate(process)


def main() -> None:
    """Start an engine of each kind, and ask them in turn so that both meet the same noise."""
    with _started(None) as plain, _started(Login("0" * 48)) as secured:
        times: dict[Engine, list[float]] = {plain: [], secured: []}
        for turn in range(REQUESTS):
            for engine in (plain, secured) if turn % 2 else (secured, plain):
                times[engine].append(report.seconds(partial(engine.request, "POST", "/one/_search", {"size": 1})))
    # The first half lets the engines compile their hot paths.
    without, with_login = (1000 * median(each[REQUESTS // 2 :]) for each in times.values())
    print(f"Median search: {without:.3f} ms without the login, {with_login:.3f} ms with it")


if __name__ == "__main__":
    main()
