"""Both directions of a remote command."""

from collections.abc import Iterator

from seeds.texts import JSON_WORDS, dumps

WORDS = [*JSON_WORDS, b"\n--", b"\n--no-", b"\n--\n", b"\n-h", b"\n--home=a", b" value:", b"=="]


def command() -> Iterator[bytes]:
    for frame in (b'"stdout":"YQ=="', b'"stderr":"YWJj"', b"", b'"exit":2', b'"wants":"value"'):
        yield b"f{%b}" % frame
    yield b"ivalue:YQ== environment:"
    yield b"ifile:YWJj value:"
    for name, words in [
        (b"agent add", b"job --secret A --secret=B --no-strict --ttl 1h"),
        (b"check", b"job GET https://api.test/ --action push:main --json"),
        (b"log", b"--since=1h --follow --agent -"),
        (b"log verify", b"--checkpoint - --dir copy"),
        (b"allow", b"--method GET -- --a.test"),
    ]:
        yield b"w" + b"\n".join([name, *words.split()])
    variables = {"https_proxy": "http://a:b@proxy.test:1", "LOGIN": "it's\t"}
    rest = {"files": {"LOGIN": "a\n"}, "ca": "", "ca_sha256": "0" * 64, "warnings": ["a"]}
    yield b"c" + dumps(variables=variables, **rest)
