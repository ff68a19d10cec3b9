"""Each client's visits, from an access log of the Common or Combined Log Format.

A pause of more than `--param gap=1800` seconds ends a visit.
"""

import re
from datetime import UTC, datetime

from gridnode.mapreduce import current_task

REQUEST = re.compile(r"(\S+) \S+ \S+ \[([^]]+)\]")


def requests_in(line):
    if found := REQUEST.match(line):
        time = datetime.strptime(found[2], "%d/%b/%Y:%H:%M:%S %z")
        yield {"client": found[1], "time": time.astimezone(UTC).replace(tzinfo=None)}
    elif line.strip():
        current_task().counter("lines without a request").increment()


def pipeline(stream, params):
    gap = float(params.get("gap", 1800))

    def visits(client, requests):
        visit = None
        for time in (request["time"] for request in requests):
            if visit and (time - visit["end"]).total_seconds() > gap:
                yield visit
                visit = None
            visit = visit or {"client": client, "start": time, "end": time, "requests": 0}
            visit.update(end=time, requests=visit["requests"] + 1)
        yield visit

    clients = stream.values().flat_map(requests_in).group_by("client")
    return clients.map_groups(visits, order_by="time").sort(["start", "client"])
