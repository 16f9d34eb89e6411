"""A running `zsl review`, for tests."""

import contextlib
import time

import requests

from tests.helpers import finish, start

# The names' encoder takes the last for red or for green.
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 0.9, 0)}


class Review:
    def __init__(self, process):
        self.process, self.address = process, process.stdout.readline().strip()
        assert self.address, finish(process).stderr
        self.root, self.token = self.address.split("/?token=")

    def send(self, path, body=None, status=200, headers=None, **query):
        method, query = "GET" if body is None else "POST", {"token": self.token} | query
        response = requests.request(
            method, f"{self.root}/{path}", params=query, json=body, headers=headers
        )
        assert response.status_code == status, response.text
        return response.json() if "json" in response.headers["content-type"] else response

    def settled(self):
        deadline = time.monotonic() + 200
        while (state := self.send("state"))["isLoading"] or not state["isSorted"]:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        assert not state["problems"]
        return state

    def counts(self):
        return {
            e["name"]: (e["count"], e["confirmed"]) for e in self.settled()["classes"] if e["count"]
        }


@contextlib.contextmanager
def reviewing(flags):
    process = start("common.zsl", *flags)
    try:
        yield Review(process)
    finally:
        process.kill()
        assert "Traceback" not in finish(process).stderr
