from pathlib import Path

import pytest
from support import demo_rules
from support.kernels import kernel


@pytest.fixture(scope="module", autouse=True)
def _demo_rules(tmp_path_factory):
    with demo_rules.installed(tmp_path_factory.mktemp("site")):
        yield


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with a cache of its own."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PTXRW_CACHE_DIR", str(tmp_path / "cache"))
    demo_rules.checked.clear()


@pytest.fixture
def write():
    """Writes a kernel of these lines, and gives its path."""

    def write_kernel(name, *lines, **module):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(kernel("\n".join(lines), **module))
        return path

    return write_kernel
