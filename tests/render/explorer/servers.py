"""Programs that a test starts and talks to."""

import json
import os
import subprocess
import time
from contextlib import contextmanager


@contextmanager
def serving(command, folder, pattern, **environment):
    """Run a server, and give the JSON file in which it says where it listens."""
    with subprocess.Popen(command, env=os.environ | environment, cwd=folder) as server:
        try:
            deadline = time.monotonic() + 90
            while not (found := [path for path in folder.glob(pattern) if path.stat().st_size]):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield json.loads(found[0].read_text())
        finally:
            server.terminate()
