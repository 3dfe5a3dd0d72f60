"""Reading and writing sets, as YAML or JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import Field, ValidationError

from stepward.errors import InvalidInput
from stepward.evals.cases import Case, CaseSet, Json, Name, Shape
from stepward.models.encoding import MAX_RESULT, clean

MAX_BYTES = 100_000_000
_MERGED = ("input", "metadata", "tools", "expect")
_TAG = "tag:yaml.org,2002:"


class _Header(Shape):
    name: Name | None = None
    app: str | None = None
    flow: str | None = None
    threshold: float = Field(default=1, ge=0, le=1, strict=True)
    defaults: Json = Field(default_factory=dict)
    anchors: Any = None
    cases: list[Any]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML's syntax with JSON's values. YAML 1.1 would read `no` as false, `010` as 8 and `1:30` as 90."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._lines = re.split("[\n\x85\u2028\u2029]", text)
        self._checked: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # A mapping that is merged elsewhere comes here again, with its own merged keys in it by then.
        if node not in self._checked:
            self._checked.add(node)
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in seen:
                        raise _fault(key, f"the key {key.value} is given twice")
                    seen.add(key.value)
        super().flatten_mapping(node)

    def construct_scalar(self, node: yaml.ScalarNode) -> Any:
        end: Any = node.end_mark
        rest = self._lines[end.line][end.column :] if end.line < len(self._lines) else ""
        if not node.style and re.match(r"\s+#\S", rest):
            raise _fault(node, "YAML would drop the text from # on. Put the value in quotes")
        return super().construct_scalar(node)


for _kind, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+][0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"({_pattern})\Z"), None)


def _fault(node: yaml.Node, problem: str) -> Exception:
    error: Exception = yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return error


def load(path: str | Path) -> CaseSet:
    """Raises InvalidInput, naming the file and the case."""
    path = Path(path)
    text = _read(path)
    data = list(_lines(path, text)) if _is_jsonl(path) else _yaml(path, text)
    if not isinstance(data, dict | list | None):
        raise InvalidInput(f"{path} must hold a list of cases, or a mapping with the key cases")
    try:
        header = _Header.model_validate(data if isinstance(data, dict) else {"cases": data or []})
    except ValidationError as error:
        raise InvalidInput(f"{path} is not a valid set", _faults(error)) from None
    cases = (parse(each, header.defaults, str(path), number) for number, each in enumerate(header.cases, 1))
    return CaseSet(
        header.name or path.stem, tuple(cases), str(path), header.app, header.flow, header.threshold
    )


def parse(data: Any, defaults: Json, source: str, number: int) -> Case:
    if isinstance(data, Case):
        return data
    if not isinstance(data, dict):
        raise InvalidInput(f"{source}, case {number}: a case must be a mapping")
    where = f'{source}, case "{data["name"]}"' if "name" in data else f"{source}, case {number}"
    merged = defaults | data
    for name in _MERGED:
        if isinstance(defaults.get(name), dict) and isinstance(data.get(name), dict):
            merged[name] = defaults[name] | data[name]
    try:
        # A check can be a function, which is not JSON.
        expect = merged.get("expect")
        checks = {"check": expect["check"]} if isinstance(expect, dict) and "check" in expect else {}
        if checks:
            merged["expect"] = merged["expect"] | {"check": []}
        merged = clean(merged, "case", limit=4 * MAX_RESULT)
        return Case.model_validate(merged | {"expect": merged["expect"] | checks} if checks else merged)
    except ValidationError as error:
        raise InvalidInput(where, _faults(error)) from None
    except InvalidInput as error:
        raise InvalidInput(f"{where}: {error}") from None


def _faults(error: ValidationError) -> dict[str, str]:
    return {
        ".".join(map(str, fault["loc"])) or "case": "there is no such key"
        if fault["type"] == "extra_forbidden"
        else fault["msg"].removeprefix("Value error, ")
        for fault in error.errors(include_input=False)[:10]
    }


def _is_jsonl(path: Path) -> bool:
    if path.suffix.lower() not in (".yaml", ".yml", ".jsonl"):
        raise InvalidInput(f"{path} is not a set: its name must end in .yaml, .yml or .jsonl")
    return path.suffix.lower() == ".jsonl"


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InvalidInput(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not UTF-8") from None


def _yaml(path: Path, text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid YAML: {error}") from None


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _lines(path: Path, text: str) -> Iterator[Any]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield json.loads(line, object_pairs_hook=_unique)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path}, line {number}: {getattr(error, 'msg', error)}") from None


def as_yaml(case: Case) -> str:
    """One item of a list of cases."""
    return str(yaml.safe_dump([case.as_data()], sort_keys=False, allow_unicode=True, width=100))


def append(path: Path, case: Case, flow: str) -> None:
    """Add a case at the end of a set, or start one. The rest of the file stays as it is written."""
    jsonl = _is_jsonl(path)
    text = _read(path) if path.exists() else ""
    if text.strip():
        existing = load(path)
        if existing.flow not in (None, flow):
            raise InvalidInput(f"{path} is a set for the flow {existing.flow}, not {flow}")
        if any(each.name == case.name for each in existing.cases):
            raise InvalidInput(f'{path} has a case named "{case.name}" already')
    start = "\n" if text and not text.endswith("\n") else ""
    if jsonl:
        added = json.dumps(case.as_data(), ensure_ascii=False) + "\n"
    elif text.strip():
        added = "\n" + _indented(as_yaml(case), _last_list_column(path, text))
    else:
        added = f"flow: {json.dumps(flow)}\ncases:\n{_indented(as_yaml(case), 2)}"
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(start + added)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}") from None


def _indented(text: str, columns: int) -> str:
    return "".join(f"{' ' * columns}{line}\n" if line else "\n" for line in text.split("\n")[:-1])


def _last_list_column(path: Path, text: str) -> int:
    node = yaml.compose(text, _Loader)
    if isinstance(node, yaml.MappingNode) and node.value[-1][0].value == "cases":
        node = node.value[-1][1]
    if not isinstance(node, yaml.SequenceNode) or node.flow_style or re.search(r"^\.\.\.", text, re.M):
        raise InvalidInput(f"A case can be added to {path} only if the file ends with its list of cases")
    return int(node.start_mark.column)
