"""Archives of some files, made by the programs that people use."""

import base64
import gzip
import io
import json
import lzma
import random
import struct
import subprocess
import zipfile
import zlib

import zstandard

LINES = "".join(f"SETTING_{n}=an ordinary value\n" for n in range(200))


def shell(script):
    return lambda folder: subprocess.check_output(["sh", "-ec", script], cwd=folder)


def contents(folder):
    return (folder / "files/.a").read_bytes() + (folder / "files/.env").read_bytes()


def by_zipfile(method):
    def make(folder):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", method) as archive:
            archive.writestr(".env", contents(folder))
        return packed.getvalue()

    return make


def zip_entry(method, compress):
    """For methods that no program at hand writes."""

    def make(folder):
        data = contents(folder)
        packed = compress(data)
        sizes = zlib.crc32(data), len(packed), len(data)
        header = struct.pack("<4s5H3I2H", b"PK\3\4", 63, 0, method, 0, 33, *sizes, 4, 0)
        return header + b".env" + packed + b"PK\1\2"

    return make


def in_json(make):
    return lambda folder: json.dumps({"content": base64.b64encode(make(folder)).decode()}).encode()


def as_zlib(folder, window=15):
    packer = zlib.compressobj(wbits=window)
    return packer.compress(contents(folder)) + packer.flush()


def as_pdf(folder):
    packed = as_zlib(folder)
    head = b"%%PDF-1.4\n1 0 obj\n<</Length %d/Filter/FlateDecode>>\nstream\n" % len(packed)
    return head + packed + b"\nendstream\nendobj\n%%EOF\n"


def by_7z(options, name="out.zip"):
    return shell(f"rm -f {name}; 7z a {options} {name} files >/dev/null; cat {name}")


TAR = "tar -c --sort=name files"
GIT = "rm -rf .git; git init -q; git add files;"
# By name: the path of a finding, and what makes the archive in a folder.
OPENED = {
    "tar.gz": ("tar+gzip", shell(f"{TAR} | gzip")),
    "zip": ("zip", shell("zip -qr - files")),
    "xz": ("xz", shell("cat files/.a files/.env | xz")),
    "xz -9": ("tar+xz", shell(f"{TAR} | xz -9")),
    "xz in blocks": ("tar+xz", shell(f"{TAR} | xz -1 -T2 --block-size=100000")),
    "xz with a filter": ("tar+xz", shell(f"{TAR} | xz --x86 --lzma2=preset=1")),
    "xz, padded streams": ("xz", shell("xz -c files/.a; head -c 8 /dev/zero; xz -c files/.env")),
    "lzma": ("tar+lzma", shell(f"{TAR} | xz --format=lzma")),
    "bzip2": ("tar+bzip2", shell(f"{TAR} | bzip2")),
    "bzip2, two streams": ("bzip2", shell("bzip2 -c files/.a files/.env")),
    "lz4": ("tar+lz4", shell(f"{TAR} | lz4")),
    "zstd -19": ("tar+zstd", shell(f"{TAR} | zstd -19")),
    "zstd --long": ("tar+zstd", shell(f"{TAR} | zstd --long")),
    "zip, bzip2": ("zip", shell("rm -f out.zip; zip -qr -Z bzip2 out files; cat out.zip")),
    "zip, bzip2 by Python": ("zip", by_zipfile(zipfile.ZIP_BZIP2)),
    "zip, LZMA": ("zip", by_zipfile(zipfile.ZIP_LZMA)),
    "zip, LZMA with no end mark": ("zip", by_7z("-mm=LZMA:eos=off")),
    "zip, xz": ("zip", zip_entry(95, lzma.compress)),
    "zip, zstd": ("zip", zip_entry(93, zstandard.compress)),
    "zstd --long=30": ("tar+zstd", shell(f"{TAR} | zstd --long=30")),
    "xz, 192 MiB": ("tar+xz", shell(f"{TAR} | xz --lzma2=preset=0,dict=192MiB")),
    "zlib": ("zlib", as_zlib),
    "zlib, small window": ("zlib", lambda folder: as_zlib(folder, 10)),
    "PDF": ("zlib", as_pdf),
    "loose objects in a tar": ("zlib+tar", shell(f"{GIT} tar -c .git")),
    "loose objects in a zip": ("zlib+zip", shell(f"{GIT} zip -qr - .git")),
    "xz in a zip": ("tar+xz+zip", shell(f"{TAR} | xz -1 >out.txz; zip -q - out.txz")),
    "tar.gz in JSON": ("tar+gzip+base64", in_json(shell(f"{TAR} | gzip"))),
    "xz in JSON": ("tar+xz+base64", in_json(shell(f"{TAR} | xz -1"))),
    "bzip2 in JSON": ("tar+bzip2+base64", in_json(shell(f"{TAR} | bzip2"))),
    "lzma in JSON": ("tar+lzma+base64", in_json(shell(f"{TAR} | xz -1 --format=lzma"))),
    "lz4 in JSON": ("tar+lz4+base64", in_json(shell(f"{TAR} | lz4"))),
    "zlib in JSON": ("zlib+base64", in_json(as_zlib)),
}
# By name: what the refusal says, and what makes it.
NOT_OPENED = {
    "7z": ("a 7z archive", by_7z("", "out.7z")),
    "7z after a program": ("a 7z archive", lambda f: b"MZ" * 999 + by_7z("", "out.7z")(f)),
    "7z in JSON": ("a 7z archive", in_json(by_7z("", "out.7z"))),
    "encrypted zip": ("an encrypted zip entry", shell("zip -qr -P password - files")),
    "zip, AES": ("an encrypted zip entry", by_7z("-ppassword -mem=AES256")),
    "zip, Deflate64": ("Deflate64", by_7z("-mm=Deflate64")),
    "zip, PPMd": ("PPMd", by_7z("-mm=PPMd")),
    "zip, method 77": ("an unknown method", zip_entry(77, gzip.compress)),
    "lzip": ("lzip", shell(f"{TAR} | lzip")),
    "lzip in a tar": ("lzip", shell("lzip -c files/.env >out.lz; tar -c out.lz")),
    "lzip in JSON": ("lzip", in_json(shell("lzip -c files/.env"))),
    "compress": ("compress (.Z)", shell("compress -c files/.env")),
    "lz4 -l": ("legacy frame", shell(f"{TAR} | lz4 -l")),
    "a long window that fills": (
        "window over 128 MiB",
        shell("head -c 130M /dev/zero | zstd -1 --long=30"),
    ),
}


def pack(folder, make, value, padding=0):
    """An archive of `padding` random bytes, and then a file that holds `value`."""
    (folder / "files").mkdir(exist_ok=True)
    (folder / "files/.a").write_bytes(random.Random(1).randbytes(padding))
    (folder / "files/.env").write_text(f"{LINES}KEY={value}\n{LINES}")
    return make(folder)
