"""nginx over TLS.

/echo returns the Authorization header in its body and in X-Echo. /files/ serves `files`, takes
PUT, and compresses text for clients that accept gzip. All else is 200 `ok`.
"""

import json
import os
import socket
import subprocess

from support import wait_for
from support.cli import REPOSITORY

CONFIGURATION = """
daemon off;
master_process off;
%(user)s
pid nginx.pid;
events {}
http {
    log_format seen escape=json
        '{"host":"$host","request":"$request","authorization":"$http_authorization"}';
    access_log access.log seen;
    client_max_body_size 0;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    default_type text/plain;
    server {
        listen 127.0.0.1:%(port)d ssl;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate %(certificate)s;
        ssl_certificate_key %(certificate)s;
        location / { return 200 "ok"; }
        location /echo {
            add_header X-Echo $http_authorization;
            return 200 "you sent $http_authorization\\n";
        }
        location /files/ { root .; dav_methods PUT; gzip on; gzip_types text/plain; }
    }
}
"""


class Nginx:
    NAMES = ("nginx.test", "files.test")

    def __init__(self, folder, certificate):
        self.files = folder / "files"
        self.files.mkdir(parents=True)
        self.log = folder / "access.log"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        user = "user root root;" if os.geteuid() == 0 else ""
        settings = {"user": user, "port": self.port, "certificate": certificate}
        (folder / "nginx.conf").write_text(CONFIGURATION % settings)
        self._process = subprocess.Popen(
            ["nginx", "-p", f"{folder}/", "-c", "nginx.conf", "-e", "stderr"],
            env={"PATH": f"/usr/sbin:/usr/bin:{REPOSITORY}/build/deps/usr/sbin"},
        )
        # The file is written once the port is open.
        wait_for((folder / "nginx.pid").exists, "nginx to start")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def requests(self, count):
        """Waits until nginx has logged `count` requests, and returns all that it has."""
        log = self.log
        wait_for(lambda: log.exists() and log.read_text().count("\n") >= count, "nginx's log")
        return [json.loads(line) for line in log.read_text().splitlines()]
