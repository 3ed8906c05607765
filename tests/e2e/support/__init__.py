"""What the end-to-end tests are built from. conftest.py turns these parts into fixtures."""

import secrets
import string
import time

# How long a test waits for something that should happen at once, on a busy machine.
PATIENCE = 15
# So that no test depends on whom this machine trusts.
NO_SYSTEM_ROOTS = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": "/dev/null"}


def random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(secrets.choice(alphabet) for _ in range(length))


def made_up_secret(prefix="sk-", length=48):
    return prefix + random_text(length)


def to_bytes(data):
    return data.encode() if isinstance(data, str) else bytes(data)


def wait_for(condition, what="a condition", patience=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + patience
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
