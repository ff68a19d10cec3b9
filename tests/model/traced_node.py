"""`gridnode`, with a step before each message that the node sends on a link."""

from gridnode.node.cli.main import main
from gridnode.transport.wire.link import Link

from .steps import step

_write = Link.write


def _traced_write(link, kind, call, message, is_urgent=False):
    step("node sends", message)
    _write(link, kind, call, message, is_urgent)


Link.write = _traced_write
main()
