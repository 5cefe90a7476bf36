"""A real nginx with TLS, in front of a page."""

import contextlib
import shutil
import socket
import subprocess

from conftest import require
from helpers import ROOT, until
from test_release import blocks

CONFIG = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_temp_path .; proxy_temp_path .;
fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
server {{ listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; {location} }} }}"""


@contextlib.contextmanager
def nginx(folder, port, upstream, *, strips=False):
    """It serves /rlhp/ by the manual's recipe. With `strips`, it takes that off a request, as JupyterHub does."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    require(program, "nginx")
    [recipe] = blocks(ROOT / "docs" / "team.md", "nginx")
    location = recipe.replace("8501;", f"{upstream}{'/' * strips};")
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, location=location))
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = "-keyout", "key.pem", "-out", "cert.pem"
    subprocess.run(["openssl", *certificate.split(), *files], cwd=folder, check=True, capture_output=True)

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]) as server:
        try:
            until(is_up, 20)
            yield
        finally:
            server.terminate()
