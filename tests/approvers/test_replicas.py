"""Two `policyengine serve` processes on PostgreSQL, behind nginx as a TLS and sign-on proxy. All on loopback."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx2
import pytest
from playwright.sync_api import expect

from policyengine import Engine
from tests.approvers.support import APPROVERS, PAYOUT, TOKENS, ask, eventually, write_deployment
from tests.engine.conftest import postgres  # noqa: F401

SECRET = "the-proxys-own-0123456789"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    map $remote_user $approver_groups { cho finance; }
    upstream replicas { server %s; server %s; }
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        location /desk/ {
            auth_basic approvers;
            auth_basic_user_file users;
            proxy_pass http://replicas/;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Email $remote_user;
            proxy_set_header X-Forwarded-Groups $approver_groups;
            proxy_set_header X-Proxy-Secret %s;
            add_header X-Replica $upstream_addr always;
        }
    }
}
"""


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):  # noqa: F811
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not nginx and not os.environ.get("CI"):
        pytest.skip("nginx is not installed")
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            port = reserved.getsockname()[1]
            url = f"https://127.0.0.1:{port}/desk"
            sso = {"proxies": ["127.0.0.1"], "secret": SECRET, "groups_header": "X-Forwarded-Groups"}
            serve = {"url": url, "sso": sso, "approvers": APPROVERS}
            config = write_deployment(folder, store=postgres.new_database(), audit="audit.jsonl", serve=serve)
            engine = stack.enter_context(Engine.load(config=config, handlers={"payout": lambda **_: "paid"}))
            command = [sys.executable, "-m", "policyengine", "serve", "--config", config, "--port", "0"]
            processes = [stack.enter_context(running(*command, stderr=subprocess.PIPE, text=True)) for _ in range(2)]
            replicas = [re.search(r"listening on http://(.*)\)", one.stderr.readline())[1] for one in processes]
        certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(["openssl", *certificate.split(), *subject.split()], cwd=folder, check=True, capture_output=True)
        (folder / "users").write_text("".join(f"{name}:{{PLAIN}}{token}\n" for name, token in TOKENS.items()))
        (folder / "nginx.conf").write_text(NGINX % (*replicas, port, SECRET))
        stack.enter_context(running(nginx, "-p", folder, "-c", "nginx.conf", "-e", "error.log"))
        eventually(lambda: is_listening(port))
        trust = ssl.create_default_context(cafile=folder / "cert.pem")
        yield SimpleNamespace(url=url, engine=engine, replicas=replicas, trust=trust)


def client(site, name=None):
    auth = name and (name, TOKENS[name])
    return httpx2.Client(base_url=site.url, auth=auth, verify=site.trust, trust_env=False, timeout=60)


def csrf(visitor, path):
    return re.search('name="csrf" value="(.*?)"', visitor.get(path).text)[1]


def test_a_quorum_is_gathered_in_browsers_through_the_proxy(site, browser):
    session = site.engine.session(user="ana")
    with ExitStack() as stack:
        pages = []
        for name in ("ben", "cho"):
            credentials = {"username": name, "password": TOKENS[name]}
            context = stack.enter_context(browser.new_context(http_credentials=credentials, ignore_https_errors=True))
            pages.append(context.new_page())
            pages[-1].goto(f"{site.url}/?tool=payout&q=FR-76")
        id = session.call("payout", PAYOUT | {"account": "FR-76"}).approval
        ben, cho = pages
        ben.get_by_role("button", name="Approve and remember").click()
        expect(cho.get_by_role("article")).to_contain_text("Approved by ben", timeout=20_000)
        cho.get_by_role("button", name="Approve and remember").click()
        expect(cho.get_by_role("article")).to_contain_text("You approved", timeout=20_000)
        assert session.resume(id).status == "ok"
        expect(ben.get_by_role("article")).to_contain_text("The call ran and succeeded.", timeout=20_000)
    assert session.call("payout", {"account": "FR-76", "amount": 1}).status == "ok"


def test_one_person_answering_on_both_replicas_at_once_counts_once(site):
    id = ask(site.engine, "payout", PAYOUT)
    path = f"/approvals/{id}"
    with client(site, "ben") as ben, ThreadPoolExecutor(6) as pool:
        form = {"csrf": csrf(ben, path), "answer": "approve"}
        replies = list(pool.map(lambda _: ben.post(path, data=form), range(6)))
    assert {reply.headers["x-replica"] for reply in replies} == set(site.replicas)
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    assert site.engine.approvals.get(id).requirements[0].approved_by == ["ben"]


def test_only_the_proxy_names_the_approver_and_their_groups(site):
    id = ask(site.engine, "payout", PAYOUT)
    path = f"/approvals/{id}"
    claimed = {"X-Forwarded-Email": "cho", "X-Forwarded-Groups": "finance"}
    with client(site) as stranger, client(site, "ben") as ben:
        assert stranger.get(path, headers=claimed).status_code == 401
        assert stranger.get(f"http://{site.replicas[0]}{path}", headers=claimed).status_code == 401
        ben.post(path, data={"csrf": csrf(ben, path), "answer": "approve"}, headers=claimed)
        assert all(cookie.secure and cookie.name.startswith("__Host-") for cookie in ben.cookies.jar)
    assert [(answer.by, answer.groups) for answer in site.engine.approvals.get(id).answers] == [("ben", [])]
