"""A node's console, as a script sees it."""

import contextlib
import http.client
import json
from urllib.parse import urlsplit


def consoles(cluster, *arguments, host=None):
    members = cluster.status(*arguments, host=host)["members"]
    return {member["name"]: member["console"] for member in members}


def fetch(console, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(console).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def api(console, path):
    token = urlsplit(console).query.removeprefix("token=")
    return json.loads(fetch(console, f"/api/{path}", Authorization=f"Bearer {token}")[1])


def page(console, path):
    return console.replace("/?", f"{path}?")
