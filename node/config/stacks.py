"""Infinispan's named JGroups stacks, of which `transport.stack` picks one."""

from typing import Any

from .schema import Checker, folded

_BUILT_IN = "udp", "tcp"  # their defaults are gridnode's
_WHERE = "infinispan.jgroups.stacks"


def _section(node: Any, *path: str) -> Any:
    for name in path:
        items = node.items() if isinstance(node, dict) else ()
        node = next((value for key, value in items if folded(key) == folded(name)), None)
    return node


def apply_chosen_stack(content: Any, checker: Checker) -> None:
    """Its protocols take the place of `stacks`, as if they were written there."""
    jgroups = _section(content, "infinispan", "jgroups")
    if not isinstance(jgroups, dict) or "stacks" not in jgroups:
        return
    stacks = _by_name(jgroups.pop("stacks") or {}, checker)
    transport = _section(content, "infinispan", "cacheContainer", "transport")
    chosen = _section(transport, "stack") or "udp"
    used: list[str] = []
    for name, settings in _protocols(str(chosen), stacks, used, checker).items():
        if isinstance(given := jgroups.get(name) or {}, dict):  # the checker names anything else
            jgroups[name] = settings | given
    if used and isinstance(transport, dict):
        transport.pop("stack", None)
    checker.without_effect += [f"{_WHERE}.{name}" for name in stacks if name not in used]


def _by_name(stacks: Any, checker: Checker) -> dict[str, dict[str, Any]]:
    """They may be a list, with a `name` in each, and perhaps under `stack`."""
    if isinstance(stacks, list):
        listed = [_section(each, "stack") or each for each in stacks]
        stacks = {str(_section(each, "name")): each for each in listed}
    if not isinstance(stacks, dict) or not all(isinstance(s, dict) for s in stacks.values()):
        raise checker.error(_WHERE, "expected stacks by name, each with its protocols")
    return stacks


def _protocols(
    name: str, stacks: dict[str, dict[str, Any]], used: list[str], checker: Checker
) -> dict[str, dict[str, Any]]:
    if name in _BUILT_IN and (name not in stacks or name in used):
        return {}
    if name not in stacks or name in used:
        known = ", ".join([*stacks, *_BUILT_IN])
        raise checker.error(_WHERE, f"{name!r:.60} extends itself, or is not among: {known}")
    used.append(name)
    protocols = _protocols(str(stacks[name].get("extends") or "udp"), stacks, used, checker)
    for protocol, given in stacks[name].items():
        if protocol in ("name", "extends"):
            continue
        if not isinstance(given, dict | None):
            raise checker.error(f"{_WHERE}.{name}.{protocol}", "expected `name: value` settings")
        settings = dict(given or {})
        how = str(settings.pop("stack.combine", "COMBINE")).upper()
        position = str(settings.pop("stack.position", protocol))
        if how in ("REPLACE", "REMOVE"):
            protocols.pop(position, None)
        if how != "REMOVE":
            protocols[protocol] = protocols.get(protocol, {}) | settings
    return protocols
