"""The store as another program sees it, through LMDB itself, and a disk that takes no more."""

import contextlib
import ctypes
import resource
from ctypes import byref, c_size_t, c_uint, c_void_p

lmdb = ctypes.CDLL("liblmdb.so.0")


class Value(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("data", ctypes.c_char_p))


class Transaction:
    def __init__(self, env):
        self.handle = c_void_p()
        assert lmdb.mdb_txn_begin(env, None, 0, byref(self.handle)) == 0

    def table(self, name):
        table = c_uint()
        assert lmdb.mdb_dbi_open(self.handle, name.encode(), 0, byref(table)) == 0
        return table

    def put(self, table, key, value):
        pair = (byref(Value(len(text), text.encode())) for text in (key, value))
        assert lmdb.mdb_put(self.handle, self.table(table), *pair, 0) == 0

    def get(self, table, key):
        found = Value()
        wanted = byref(Value(len(key), key.encode()))
        assert lmdb.mdb_get(self.handle, self.table(table), wanted, byref(found)) == 0
        address = c_void_p.from_buffer(found, Value.data.offset)
        return ctypes.string_at(address, found.size).decode()

    def drop(self, table):
        assert lmdb.mdb_drop(self.handle, self.table(table), 1) == 0


@contextlib.contextmanager
def writing(home):
    """A transaction, for whose end all other writers wait."""
    env = c_void_p()
    assert lmdb.mdb_env_create(byref(env)) == lmdb.mdb_env_set_maxdbs(env, 8) == 0
    try:
        assert lmdb.mdb_env_open(env, bytes(home / "store"), 0, 0o600) == 0
        transaction = Transaction(env)
        try:
            yield transaction
        finally:
            assert lmdb.mdb_txn_commit(transaction.handle) == 0
    finally:
        lmdb.mdb_env_close(env)


@contextlib.contextmanager
def full_disk(proxy, home):
    """The store cannot grow, as it must for a long value. The log is smaller, and has room."""
    pid, limit = proxy.process.pid, resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, ((home / "store/data.mdb").stat().st_size, before[1]))
    yield
    resource.prlimit(pid, limit, before)
