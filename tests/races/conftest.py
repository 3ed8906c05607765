"""The end-to-end fixtures. A sanitizer's report on a process's stderr fails its test."""

import pytest

pytest_plugins = ["e2e.conftest"]
pytest.register_assert_rewrite("support")
