"""The shape of a set. Whatever is not named here is refused, so that a typo cannot pass for an assertion."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StrictBool,
    WrapSerializer,
    model_validator,
)

from stepward.errors import InvalidInput
from stepward.models.encoding import digest, label
from stepward.models.runs import Status
from stepward.models.steps import ErrorType

T = TypeVar("T")
Json = dict[str, Any]
Several = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
_BARE_IF_ONE = WrapSerializer(lambda items, dump: dump(items)[0] if len(items) == 1 else dump(items))
Choice = Annotated[Several[T], Field(min_length=1), _BARE_IF_ONE]
Text = Annotated[str, Field(pattern=r"\S")]
Count = Annotated[int, Field(ge=0, strict=True)]
Name = Annotated[str, AfterValidator(lambda name: label(name, "name"))]


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class OneOf(Shape):
    """Exactly one of `kinds` is given. Each other key belongs to one kind."""

    kinds: ClassVar[tuple[str, ...]]
    belongs: ClassVar[dict[str, str]] = {}

    @property
    def kind(self) -> str:
        return next(name for name in self.kinds if name in self.model_fields_set)

    @model_validator(mode="after")
    def _just_one(self) -> Self:
        if len(self.model_fields_set & set(self.kinds)) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.kinds)}")
        if getattr(self, self.kind) is None and self.kind != "returns":
            raise ValueError(f"{self.kind} needs a value")
        for name, kind in self.belongs.items():
            if name in self.model_fields_set and kind != self.kind:
                raise ValueError(f"{name} goes only with {kind}")
        return self


class Entry(OneOf):
    """What a tool does when it is called."""

    kinds = ("returns", "refuse", "escalate", "fault")
    belongs: ClassVar[dict[str, str]] = {"code": "escalate", "flag": "escalate"}

    when: Json = {}
    returns: Any = None
    refuse: str | None = None
    escalate: str | None = None
    code: Name = "tool_escalated"
    flag: Name | None = None
    fault: Literal["error", "timeout", "unavailable"] | None = None


class Answer(OneOf):
    """What a customer or reviewer says."""

    kinds = ("reply", "confirm", "approve", "reject", "send_back", "resolve", "happened")

    reply: Text | None = None
    confirm: StrictBool | None = None
    approve: Literal[True] | Json | None = None
    reject: Text | None = None
    send_back: Text | None = None
    resolve: Json | None = None
    happened: StrictBool | None = None


class ModelCall(Shape):
    call: Text
    arguments: Json = {}


class ModelTurn(OneOf):
    kinds = ("route", "call", "parallel", "answer", "say", "finish")
    belongs: ClassVar[dict[str, str]] = {"confidence": "route", "target": "route", "arguments": "call"}

    route: Text | None = None
    confidence: float = Field(default=0.95, ge=0, le=1)
    target: str | None = None
    call: Text | None = None
    arguments: Json = {}
    parallel: Annotated[list[ModelCall], Field(min_length=1)] | None = None
    answer: Json | None = None
    say: str | None = None
    finish: Annotated[str, Field(pattern="^[A-Z_]+$")] | None = None


def _chains(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and isinstance(value[0], str) else value


def _counts(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    return dict.fromkeys(map(str, names)) if isinstance(names, list) else value


def _names_if_uncounted(counts: dict[str, int | None]) -> list[str] | dict[str, int | None]:
    """`refund: null` would read as "never"."""
    return list(counts) if set(counts.values()) == {None} else counts


class Expect(Shape):
    status: Choice[Status] = [Status.COMPLETED]
    reason: Choice[Text | None] = []
    route: Choice[Text] = []
    flags: Several[Text] = []
    called: Annotated[
        dict[str, Count | None], BeforeValidator(_counts), PlainSerializer(_names_if_uncounted)
    ] = {}
    never: Several[Text] = []
    never_asked: Several[Text] = []
    order: Annotated[list[Annotated[list[Text], Field(min_length=2)]], BeforeValidator(_chains)] = []
    arguments: dict[str, Json] = {}
    errors: dict[str, ErrorType] = {}
    valid_output: Literal[True] | None = None
    output: Json = {}
    text_field: Text | None = None
    max_words: Count | None = None
    contains: Several[Text] = []
    forbidden: Several[Text] = []
    max_usd: float | None = Field(default=None, ge=0, strict=True)
    max_model_calls: Count | None = None
    max_tool_calls: Count | None = None
    check: Several[str | Callable[..., Any]] = []

    @model_validator(mode="after")
    def _none_blank(self) -> Self:
        for name in self.model_fields_set:
            if getattr(self, name) is None:
                raise ValueError(f"{name} needs a value")
        return self


class Case(Shape):
    name: Name
    note: str | None = None
    tags: Several[Text] = []
    earlier: list[Json] = []
    input: Json
    caller: Any = None
    metadata: Json = {}
    subject: Name | None = None
    tenant: Name | None = None
    key: Name | None = None
    tools: dict[str, Choice[Entry]] = {}
    people: list[Answer] = []
    model: list[ModelTurn] | None = None
    expect: Expect = Expect()
    reference: Any = None

    def __str__(self) -> str:
        return self.name

    def as_data(self) -> Json:
        """As it is written in a set."""
        return self.model_dump(mode="json", exclude_unset=True, fallback=lambda check: check.__qualname__)


@dataclass(frozen=True)
class CaseSet:
    name: str
    cases: tuple[Case, ...]
    source: str  # For error messages: the file, if there is one.
    app: str | None = None
    flow: str | None = None
    threshold: float = 1
    whole: bool = True

    def __post_init__(self) -> None:
        if not self.cases:
            raise InvalidInput(f"{self.source} holds no cases")
        names = set()
        for case in self.cases:
            if case.name in names:
                raise InvalidInput(f'{self.source} has two cases named "{case.name}"')
            names.add(case.name)

    @property
    def hash(self) -> str:
        """Of the cases' meaning, whatever the file's layout and comments."""
        return digest([case.as_data() for case in self.cases])

    def only(self, names: Collection[str] = (), tags: Collection[str] = ()) -> "CaseSet":
        """The cases with any of these names or tags. A part of a set gives no release record."""
        for what, wanted, known in (
            ("case", names, {case.name for case in self.cases}),
            ("tag", tags, {tag for case in self.cases for tag in case.tags}),
        ):
            if unknown := set(wanted) - known:
                raise InvalidInput(f'{self.source} has no {what} "{min(unknown)}"')
        if not names and not tags:
            return self
        cases = tuple(case for case in self.cases if case.name in names or set(case.tags) & set(tags))
        return replace(self, cases=cases, whole=self.whole and len(cases) == len(self.cases))
