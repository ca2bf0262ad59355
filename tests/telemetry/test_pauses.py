import signal
import subprocess
import sys
import time

import pytest

# A thread that holds the GIL for long must not look like a pause.
SCRIPT = """
import sys, time
from pdtrain.core import jit
from pdtrain.telemetry.pauses import PauseMeter
jit.load_all()
meter = PauseMeter()
while not meter.paused_seconds():
    time.sleep(0.01)
start = time.monotonic()
sum(range(40_000_000))
print(meter.paused_seconds() / (time.monotonic() - start), flush=True)
before = meter.paused_seconds()
print(flush=True)
sys.stdin.readline()
time.sleep(0.05)
print(meter.paused_seconds() - before, flush=True)
meter.close()
"""


def test_a_stop_is_measured_even_while_the_process_waits_and_hard_work_is_no_pause():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **pipes) as process:
        try:
            assert float(process.stdout.readline()) < 0.3
            process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            stopped_at = time.monotonic()
            time.sleep(0.6)
            process.send_signal(signal.SIGCONT)
            stopped_for = time.monotonic() - stopped_at
            assert float(process.communicate("\n")[0]) == pytest.approx(stopped_for, rel=0.3)
        finally:
            process.kill()
