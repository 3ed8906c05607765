"""The person's side of approvals."""

from support import wait_for


def waiting(cli, count=1):
    """Waits until so many requests are held, and returns them."""

    def listed():
        petitions = cli.json("approval", "list")
        return len(petitions) == count and [petitions]

    return wait_for(listed, f"{count} waiting")[0]
