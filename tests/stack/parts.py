"""Finding the installed programs, and talking to them."""

import json
import time
import urllib.parse
import urllib.request
from urllib.error import HTTPError

import psutil

from scripts.stacklib.install import STAMP
from tests.outside import cached

# Whatever proxy the shell names, these requests stay on loopback.
_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def part(name):
    return cached(f"stack/{name}/{STAMP}", f"scripts/stack install {name}").parent


def fetch(service, path, body=None, content_type="application/json", /, **query):
    url = f"http://{service.addresses['http']}{path}?{urllib.parse.urlencode(query)}"
    request = urllib.request.Request(url, body, {"Content-Type": content_type})
    with _open(request, timeout=60) as response:
        return response.read()


def ask(service, path, body=None, /, **query):
    return json.loads(fetch(service, path, body and json.dumps(body).encode(), **query))


def eventually(observe, seconds=90):
    """The first true value that `observe` gives. Until then it may fail, or be refused."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            value = observe()
            assert value, f"still {value!r} after {seconds} s"
        except (AssertionError, HTTPError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        else:
            return value


def hosts_in_use(pid):
    """Both ends of every socket of a process and its children."""
    parent = psutil.Process(pid)
    return {
        end.ip.removeprefix("::ffff:")
        for process in (parent, *parent.children(recursive=True))
        for connection in process.net_connections()
        for end in (connection.laddr, connection.raddr)
        if end
    }
