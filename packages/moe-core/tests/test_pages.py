import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import fastapi
import pytest

from moe_core import InputError
from moe_core.pages.serving import create_app, listen, read_upload


@pytest.fixture
def address(served, tmp_path):
    (tmp_path / "index.html").write_text("hello")
    app = create_app(tmp_path)

    @app.post("/size")
    async def size(request: fastapi.Request, times: int = 1):
        return times * len(await read_upload(request, 2**20))

    return served(app)


def refusal(*arguments, **options):
    with pytest.raises(HTTPError) as caught:
        urlopen(Request(*arguments, **options))
    return caught.value.code, json.load(caught.value)["error"]


def test_the_page_is_served_and_may_load_nothing_from_elsewhere(address):
    with urlopen(address) as response:
        assert response.read() == b"hello"
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("headers", [{"Origin": "http://site.example"}, {"Origin": "null"}, {"Host": "site.example"}])
def test_another_sites_requests_are_refused(headers, address):
    assert urlopen(Request(f"{address}/size", b"abc", {"Origin": address})).read() == b"3"
    assert refusal(f"{address}/size", b"abc", headers)[0] == 403


def test_mistakes_are_explained(address):
    assert refusal(f"{address}/size", bytes(2**20 + 1)) == (400, "The file is larger than 1 MiB. Give a smaller one.")
    assert refusal(f"{address}/size?times=many", b"")[1].startswith("times: ")


def test_a_taken_port_is_avoided_unless_it_was_asked_for():
    with listen(0, 0) as first:
        host, port = first.getsockname()
        assert host == "127.0.0.1"
        with listen(None, port) as second:
            assert second.getsockname()[1] != port
        with pytest.raises(InputError, match=str(port)):
            listen(port, 0)
