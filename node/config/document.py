"""Reads a YAML file into plain text values, with `${name:default}` filled in."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ...transport.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
_MAX_VALUES = 100_000
_MAX_DEPTH = 32
_PLACEHOLDER = re.compile(r"\$\{([^{}:\n]*)(?::([^{}\n]*))?\}")
_STAND_IN = re.compile("\ue000(\\d+)\ue000")


def _is_null(node: yaml.Node) -> bool:
    is_bare = isinstance(node, yaml.ScalarNode) and not node.style
    return is_bare and node.value in ("", "~", "null", "Null", "NULL")


class Document:
    def __init__(self, path: Path, label: str, properties: Mapping[str, str]) -> None:
        self.used_properties: set[str] = set()
        self._label, self._properties = label, properties
        self._placeholders: list[re.Match[str]] = []
        self._values = 0
        try:
            with path.open(encoding="utf-8-sig") as file:
                source = file.read(MAX_FILE_BYTES + 1)
            if len(source) > MAX_FILE_BYTES:
                raise ConfigError(f"{label} is larger than 1 MiB, so it is no configuration")
            # Set aside before parsing and filled in after: a placeholder is not valid YAML within
            # braces, and what fills it must stay text.
            node = yaml.compose(_PLACEHOLDER.sub(self._set_aside, source), yaml.BaseLoader)
        except OSError as error:
            hint = "; `gridnode init` writes one" * isinstance(error, FileNotFoundError)
            raise ConfigError(f"cannot read {label}: {error.strerror}{hint}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{label} is not UTF-8 text; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError(f"{label}, line {line}: not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise ConfigError(f"{label} is not valid YAML: {str(error).splitlines()[0]}") from None
        self.content = None if node is None else self._plain(node, 0)

    def _set_aside(self, placeholder: re.Match[str]) -> str:
        self._placeholders.append(placeholder)
        return f"\ue000{len(self._placeholders) - 1}\ue000"

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._label}, line {node.start_mark.line + 1}: {problem}")

    def _plain(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if depth > _MAX_DEPTH or self._values > _MAX_VALUES:
            raise self._error(node, "nested too deeply, or repeated too often through aliases")
        if isinstance(node, yaml.ScalarNode):
            if "${" in node.value:
                raise self._error(node, "a ${...} is not closed, or is nested in another")
            return _STAND_IN.sub(lambda found: self._fill(node, int(found[1])), node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, depth + 1) for item in node.value]
        mapping: dict[str, Any] = {}
        for key_node, value in node.value:
            key = self._plain(key_node, depth + 1)
            if not isinstance(key, str) or key in mapping:
                raise self._error(key_node, f"{key!r:.60} is set twice, or is no name")
            mapping[key] = None if _is_null(value) else self._plain(value, depth + 1)
        bases = mapping.get("<<", [])
        bases = bases if isinstance(bases, list) else [bases]
        if all(isinstance(base, dict) for base in bases):
            mapping.pop("<<", None)
            for base in bases:  # the earlier ones win
                mapping = base | mapping
        return mapping

    def _fill(self, node: yaml.Node, index: int) -> str:
        names, default = self._placeholders[index].groups()
        for name in map(str.strip, names.split(",")):
            self.used_properties.add(name)
            if name in self._properties:
                return self._properties[name]
            if name.startswith("env.") and name[4:] in os.environ:
                return os.environ[name[4:]]
        if default is None:
            how = f"set {names[4:]}" if names.startswith("env.") else f"pass -D {names}=VALUE"
            raise self._error(node, f"${{{names}}} has no value; {how}, or give it a default")
        return default
