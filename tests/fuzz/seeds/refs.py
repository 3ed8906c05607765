"""Requests that change refs, by git and by the forges' routes."""

from seeds.inspected import GIVES_UP, JSON, REFS, request

ZERO, ID = "0" * 40, "1a" * 20
PUSH = "POST https://example.com/r.git/git-receive-pack"
GIT_WORDS = [b"0000", b"0001", b"PACK", b"shallow ", b"push-cert", b"refs/heads/", b"auto_merge"]
GIT_WORDS += [b"report-status", b"side-band-64k", ZERO.encode(), b".git/refs", b"Destination:"]
FORGE_WORDS = b"""branch "branch": _method tag_name default_branch refs/heads/ %2F %25 .json /api/v1
/api/v3 /repositories/1 /rename /merge &branch= --b ;filename= X-HTTP-Method:""".split()
FORGE_WORDS += [b"\r\n", b'; filename="', b"\r\nContent-Type: "]


def packets(*lines):
    return "".join(f"{len(line) + 4:04x}{line}" for line in lines) + "0000"


def git():
    create = f"{ZERO} {ID} refs/heads/a\0 report-status side-band-64k push-options"
    delete = f"{'1b' * 32} {'0' * 64} refs/tags/v1\n"
    yield request(PUSH, packets(f"shallow {ID}\n", create, delete) + "PACK\0\0\0\2", flags=REFS)
    yield request(PUSH, packets(create) + packets("ci.skip", "mr.auto_merge") + "PACK")
    yield request(PUSH, packets("push-cert\0report-status", create))
    yield request(PUSH, packets(delete), flags=GIVES_UP)
    yield request(PUSH, packets())
    yield request("PUT https://example.com/r.git/refs/heads/main", ID)


def forge():
    hub, lab = "https://example.com/repos/o/r", "https://example.com/api/v4/projects/g%2Fp"
    form = "Content-Type: application/x-www-form-urlencoded"
    parts = "Content-Type: multipart/form-data; boundary=b"
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'.format
    yield request(f"PUT {hub}/contents/a", '{"content":"eA==","branch":"a/x"}', JSON, flags=REFS)
    yield request(f"POST {hub}/branches/a%2Fx/rename", '{"x":"&new_name=c&","new_name":"b"}', form)
    yield request(f"PATCH {hub}/git/refs/heads/main.json", "{}", "X-HTTP-Method: DELETE")
    yield request(f"PATCH {hub}", '{"default_branch":["a"]}', JSON)
    yield request(f"POST {lab}/repository/tags?tag_name=v1", "tag_name=v%32&_method=put", form)
    yield request(f"DELETE {lab}/repository/branches/a;b?branch=c")
    yield request("PUT https://example.com/api/v1/repos/o/r/contents/a", '{"branch":null}', JSON)
    for size in (1, 2040):
        body = part("content", "x" * size) + part("branch", "a") + "--b--\r\n"
        yield request(f"POST {lab}/repository/commits", body, parts)
        yield request(f"POST {lab}/repository/commits", f"content={'x' * size}&branch=a", form)
