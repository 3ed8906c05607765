"""Name resolution inside the tests' namespaces: /etc/hosts, and a DNS server that keeps count."""

import ipaddress
import socket
import struct
import threading
from pathlib import Path

from support import isolation

TYPE_OF_VERSION = {4: 1, 6: 28}
ANSWER, SERVER_FAILURE, NO_SUCH_NAME = 0x8180, 0x8182, 0x8183


def loopback(addresses):
    parsed = [ipaddress.ip_address(address) for address in addresses]
    assert all(address.is_loopback for address in parsed), "tests reach only loopback"
    return parsed


class Names:
    def __init__(self):
        self.queries = []
        self.failing, self.unanswered = set(), set()
        self._zone = {}
        self._hosts = Path(isolation.backing.name, "hosts")
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 53))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()
        self._hosts.write_text(isolation.HOSTS)

    def add_host(self, name, *addresses):
        with self._hosts.open("a") as hosts:
            hosts.writelines(f"{address} {name}\n" for address in loopback(addresses))

    def add_record(self, name, *addresses):
        """Sets what DNS answers for the name. All other names do not exist."""
        self._zone[name] = loopback(addresses)

    def _serve(self):
        while True:
            query, peer = self._socket.recvfrom(512)
            if not query:
                return
            if answer := self._answer(query):
                self._socket.sendto(answer, peer)

    def _answer(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode("latin-1"))
            at += 1 + length
        name = ".".join(labels).lower()
        self.queries.append(name)
        if name in self.unanswered:
            return None
        (kind,) = struct.unpack_from("!H", query, at + 1)
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address.packed)) + address.packed
            for address in self._zone.get(name, [])
            if TYPE_OF_VERSION[address.version] == kind
        ]
        flags = ANSWER if name in self._zone else NO_SUCH_NAME
        if name in self.failing:
            flags, records = SERVER_FAILURE, []
        header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return header + query[12 : at + 5] + b"".join(records)
