"""What release 0.1.0 promises. These tests use documented names only, and must pass as they are after any redesign.

Each list is written out, not read from the manual, so that rewriting the manual cannot withdraw a promise. New names,
options and fields may be added freely.
"""

import os

import pytest


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    """No configuration, setting or cached result from elsewhere reaches a test."""
    for name in [name for name in os.environ if name.startswith(("PTXRW_", "TRITON_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PTXRW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    monkeypatch.chdir(tmp_path)
