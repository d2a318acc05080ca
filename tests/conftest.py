import gc
import importlib
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
torch.set_num_threads(1)
gc.set_threshold(50_000)  # with the model libraries loaded, each full collection takes long
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"  # bitsandbytes looks for kernels there as it is imported

if os.environ.get("REQUIRE_TOOLS"):  # then a missing library is a failure, and no reason to skip
    pytest.importorskip = importlib.import_module

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def golden():
    """Compare text with a file in render/golden. UPDATE_GOLDEN=1 rewrites the file instead."""

    def compare(name, text):
        path = ROOT / "tests" / "render" / "golden" / name
        if os.environ.get("UPDATE_GOLDEN"):
            path.write_text(text + "\n", encoding="utf-8")
        assert text + "\n" == path.read_text(encoding="utf-8")

    return compare


@pytest.fixture(scope="session")
def need():
    """Find a program or a file. If it is missing, skip, or fail where REQUIRE_TOOLS is set."""

    def find(name):
        found = str(ROOT / name) if (ROOT / name).exists() else shutil.which(name)
        if not found:
            (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(f"needs {name}")
        return found

    return find
