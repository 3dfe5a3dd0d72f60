import json
import re

import pytest

from stepward import Route
from stepward.errors import InvalidInput
from stepward.evals import evaluate, files, load
from tests.evals.support import SAY, case
from tests.support.shop import TICKET, get_invoice, refund_tool, shop

REFUND = refund_tool([])
FLOW = shop(REFUND, routes=[Route("refund", "Money back", phases=[get_invoice, REFUND])])
AWKWARD = ["no", "on", "007", "010", "0x1F", "1_000", "1:30", "2027-01-03", "1e3", ".inf", "+4915", "=", "é"]


def written(tmp_path, text, name="set.yaml"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_yaml_has_only_json_values(tmp_path):
    values = ", ".join([*AWKWARD, "12", "-1.5", "true", "null", '"#1"'])
    path = written(tmp_path, f"- name: a  # a comment\n  input: {{values: [{values}], no: 1}}")
    assert load(path).cases[0].input == {"values": [*AWKWARD, 12, -1.5, True, None, "#1"], "no": 1}


def test_defaults_and_anchors_merge_and_layout_does_not_change_the_hash(tmp_path):
    text = """
anchors: [&a {x: 1, y: 1}, &b {<<: *a, y: 2}]
defaults: {input: {w: 0}, expect: {max_words: 5}}
cases: [{name: a, input: {<<: *b, z: 3}, expect: {never: refund}}]
"""
    flat = {
        "name": "a",
        "input": {"w": 0, "x": 1, "y": 2, "z": 3},
        "expect": {"max_words": 5, "never": ["refund"]},
    }
    lines = written(tmp_path, json.dumps(flat) + "\n\n", "set.jsonl")
    assert load(written(tmp_path, text)).cases == load(lines).cases
    assert load(tmp_path / "set.yaml").hash == load(lines).hash
    assert load(written(tmp_path, text.replace("z: 3", "z: 4"))).hash != load(lines).hash


BOMB = "anchors:\n- &a0 [" + "x" * 1000 + "]\n"
BOMB += "".join(f"- &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        ("", "s.yaml", "holds no cases"),
        ("hello", "s.yaml", "must hold a list"),
        ("- [", "s.yaml", "line 2"),
        ("[]", "s.txt", "must end in"),
        ("- hello", "s.yaml", "case 1: a case must be a mapping"),
        ("treshold: 1\ncases: []", "s.yaml", "treshold: there is no such key"),
        ("- name: a\n  input: {}\n  input: {}", "s.yaml", "line 3: the key input is given twice"),
        ("- name: a\n  input:\n    message: Order #12", "s.yaml", "line 3: YAML would drop"),
        ("- !!python/object/apply:len [[]]", "s.yaml", "line 1: could not determine a constructor"),
        ("- {name: a, input: {}}\n- {name: a, input: {}}", "s.yaml", 'two cases named "a"'),
        ("- &a {name: a, input: {x: *a}}", "s.yaml", "nested deeper"),
        (BOMB + "cases: [{name: a, input: {x: *a9}}]", "s.yaml", "larger than the limit"),
        ('{"name": "a", "input": {}}\n{"name"', "s.jsonl", "line 2"),
        ('{"name": "a", "name": "b"}', "s.jsonl", "given twice"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, name, said):
    with pytest.raises(InvalidInput, match=re.escape(said)) as error:
        load(written(tmp_path, text, name))
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"expcet": {}}, "expcet: there is no such key"),
        ({"expect": {"nevr": ["refund"]}}, "expect.nevr"),
        ({"expect": {"never": ["refnud"]}}, "did you mean refund?"),
        ({"expect": {"never_asked": "x"}}, "no such tool"),
        ({"expect": {"called": {"x": 0}}}, "no such tool"),
        ({"expect": {"order": ["get_invoice", "x"]}}, "no such tool"),
        ({"expect": {"status": "complete"}}, "expect.status"),
        ({"expect": {"status": []}}, "expect.status"),
        ({"expect": {"route": "refunds"}}, "no such route"),
        ({"expect": {"arguments": {"refund": {"cent": 1}}}}, "no such argument"),
        ({"expect": {"output": {"txt": 1}}}, "no such field"),
        ({"expect": {"text_field": "txt"}}, "no such field"),
        ({"expect": {"max_words": None}}, "needs a value"),
        ({"expect": {"forbidden": [""]}}, "expect.forbidden"),
        ({"expect": {"check": "tests.evals.support:nothing"}}, "cannot be imported"),
        ({"input": TICKET | {"locle": "de"}}, "did you mean locale?"),
        ({"input": TICKET | {"account_id": 7}}, "account_id"),
        ({"tools": {"get_invoices": {"returns": 1}}}, "no such tool"),
        ({"tools": {"get_invoice": {"returns": {"id": "in_1"}}}}, "returns.cents: Field required"),
        ({"tools": {"get_invoice": {"id": "in_1"}}}, "tools.get_invoice.0.id"),
        ({"tools": {"refund": {"fault": "error", "refuse": "No"}}}, "exactly one of"),
        ({"tools": {"refund": {"when": {"cent": 1}, "returns": {}}}}, "no such argument"),
        ({"people": [{"approve": False}]}, "people.0.approve"),
        ({"model": [{"route": "refunds"}]}, "no such route"),
        ({"model": [{"answer": {}, "arguments": {}}]}, "goes only with call"),
    ],
    ids=range(25),
)
def test_a_typo_is_an_error_that_names_the_file_and_the_case(tmp_path, change, said):
    path = written(tmp_path, json.dumps(case("mine", SAY) | change), "set.jsonl")
    with pytest.raises(InvalidInput, match=re.escape(said)) as error:
        evaluate(FLOW, path)
    assert 'set.jsonl, case "mine"' in str(error.value)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("s.yaml", ""),
        ("s.yaml", "# Mine.\n- {name: old, input: {}}"),
        ("s.yaml", "name: x\ncases:\n    - name: old\n      input: {}\n# The end.\n"),
        ("s.jsonl", '{"name": "old", "input": {}}'),
    ],
)
def test_an_added_case_reads_back_the_same_and_leaves_the_rest(tmp_path, name, start):
    texts = [*AWKWARD, "Order #12", "a\n\n b\u2028c\x85\x1b ", "true", "12", "1.5", "", "<<", 1e-7, 1e22]
    made = files.parse({"name": "new", "input": {"values": texts}}, {}, "test", 1)
    path = written(tmp_path, start, name)
    files.append(path, made, "shop")
    assert path.read_text().startswith(start)
    assert load(path).cases[-1] == made
    with pytest.raises(InvalidInput, match="already"):
        files.append(path, made, "shop")


def test_a_case_is_not_added_where_it_would_break_the_file(tmp_path):
    text = "cases:\n- {name: old, input: {}}\nthreshold: 1\n"
    with pytest.raises(InvalidInput, match="ends with its list"):
        files.append(written(tmp_path, text), files.parse(case(), {}, "test", 1), "shop")
    assert (tmp_path / "set.yaml").read_text() == text
