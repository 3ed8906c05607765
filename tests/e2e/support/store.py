"""The store as another program sees it, through LMDB itself, and a disk that takes no more."""

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import resource
import sys
from ctypes import byref, c_size_t, c_uint, c_void_p

from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_decrypt as aead_decrypt
from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_encrypt as aead_encrypt

from support import to_bytes

TABLES = ["secrets", "agents", "rules", "captures", "keys", "audit_files", "board"]
NONCE_SIZE = 24
SUM_SIZE = 32
MDB_NEXT = 8
MDB_RDONLY = 0x20000

lmdb = ctypes.CDLL("liblmdb.so.0")


class Value(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("data", ctypes.c_char_p))

    def read(self):
        return ctypes.string_at(c_void_p.from_buffer(self, Value.data.offset), self.size)


def value_of(data):
    data = to_bytes(data)
    return byref(Value(len(data), data))


def blake2b(key, data=b"", **options):
    return hashlib.blake2b(data, key=key, digest_size=SUM_SIZE, **options).digest()


class MasterKey:
    """Format 4's cipher and hash, from the text of a key's file."""

    def __init__(self, text):
        self._for_cipher, self._for_hash = (
            blake2b(bytes.fromhex(text), salt=bytes([use]), person=b"coatchck") for use in (1, 2)
        )

    def encrypt(self, context, plain):
        nonce = os.urandom(NONCE_SIZE)
        return nonce + aead_encrypt(plain, context, nonce, self._for_cipher)

    def decrypt(self, context, data):
        return aead_decrypt(data[NONCE_SIZE:], context, data[:NONCE_SIZE], self._for_cipher)

    def hash(self, context, data):
        return int.from_bytes(blake2b(blake2b(self._for_hash, context), data), "little")


def place(table, key):
    """What a record's ciphertext is bound to."""
    return f"{TABLES.index(table)}{key}".encode()


class Transaction:
    """The raw methods are what anyone can do who can write the file. The others need the key."""

    def __init__(self, env, home, flags):
        self.handle = c_void_p()
        self.home = home
        assert lmdb.mdb_txn_begin(env, None, flags, byref(self.handle)) == 0

    def table(self, name):
        table = c_uint()
        assert lmdb.mdb_dbi_open(self.handle, name.encode(), 0, byref(table)) == 0
        return table

    def get_raw(self, table, key):
        found = Value()
        assert lmdb.mdb_get(self.handle, self.table(table), value_of(key), byref(found)) == 0
        return found.read()

    def put_raw(self, table, key, data):
        assert lmdb.mdb_put(self.handle, self.table(table), value_of(key), value_of(data), 0) == 0

    def delete_raw(self, table, key):
        assert lmdb.mdb_del(self.handle, self.table(table), value_of(key), None) == 0

    def keys(self, table):
        cursor, key, found = c_void_p(), Value(), []
        assert lmdb.mdb_cursor_open(self.handle, self.table(table), byref(cursor)) == 0
        while lmdb.mdb_cursor_get(cursor, byref(key), byref(Value()), MDB_NEXT) == 0:
            found.append(key.read())
        lmdb.mdb_cursor_close(cursor)
        return found

    def drop_index(self):
        for key in self.keys("meta"):
            if key.startswith(b"i"):
                self.delete_raw("meta", key)

    def flip_a_bit(self, table, key):
        data = bytearray(self.get_raw(table, key))
        data[len(data) // 2] ^= 1
        self.put_raw(table, key, data)

    @functools.cached_property
    def master(self):
        return MasterKey((self.home / "master.key").read_text())

    def _open(self, table, key):
        return self.master.decrypt(place(table, key), self.get_raw(table, key)).decode()

    def get(self, table, key):
        """A record's settings, as JSON. Its secret values are on further lines, and left out."""
        return self._open(table, key).partition("\n")[0]

    def put(self, table, key, settings):
        """Replaces a record's settings as coatcheck would, but with no check and no indexing."""
        context = place(table, key)
        _, newline, values = self._open(table, key).partition("\n")
        compact = json.dumps(json.loads(settings), separators=(",", ":"), ensure_ascii=False)
        old = self.get_raw(table, key)
        new = self.master.encrypt(context, (compact + newline + values).encode())
        self.put_raw(table, key, new)
        self.put_raw("meta", b"n" + context, new[:NONCE_SIZE])

        head = bytearray(self.master.decrypt(b"head", self.get_raw("meta", "head")))
        head[:8] = (int.from_bytes(head[:8], "big") + 1).to_bytes(8, "big")
        start = 8 + SUM_SIZE * TABLES.index(table)
        total = int.from_bytes(head[start : start + SUM_SIZE], "little")
        total += self.master.hash(context, new[:NONCE_SIZE])
        total -= self.master.hash(context, old[:NONCE_SIZE])
        head[start : start + SUM_SIZE] = (total % 256**SUM_SIZE).to_bytes(SUM_SIZE, "little")
        self.put_raw("meta", "head", self.master.encrypt(b"head", bytes(head)))


def raise_counter(home):
    """As a command does, so that a server's next request waits for the change."""
    with contextlib.suppress(FileNotFoundError), (home / "store/changes").open("r+b") as counter:
        count = max(int.from_bytes(counter.read(8), sys.byteorder) for _ in ("due", "announced"))
        os.pwrite(counter.fileno(), (count + 1).to_bytes(8, sys.byteorder), 0)


@contextlib.contextmanager
def transaction_on(home, flags):
    env = c_void_p()
    assert lmdb.mdb_env_create(byref(env)) == lmdb.mdb_env_set_maxdbs(env, 8) == 0
    try:
        assert lmdb.mdb_env_open(env, bytes(home / "store"), 0, 0o600) == 0
        transaction = Transaction(env, home, flags)
        try:
            yield transaction
        finally:
            assert lmdb.mdb_txn_commit(transaction.handle) == 0
            if flags != MDB_RDONLY:
                raise_counter(home)
    finally:
        lmdb.mdb_env_close(env)


def writing(home):
    """A transaction, for whose end all other writers wait."""
    return transaction_on(home, 0)


def reading(home):
    """A transaction that keeps the pages which it sees from being erased."""
    return transaction_on(home, MDB_RDONLY)


@contextlib.contextmanager
def full_disk(proxy, home):
    """The store cannot grow, as it must for a long value. The log is smaller, and has room."""
    pid, limit = proxy.pid_of("keyd"), resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, ((home / "store/data.mdb").stat().st_size, before[1]))
    yield
    resource.prlimit(pid, limit, before)
