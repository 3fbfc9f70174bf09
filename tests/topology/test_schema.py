import json
from importlib.resources import files

import pytest
import tomli
from jsonschema import Draft7Validator
from launching import EXAMPLES

from hws.topology import documents, registry

SCHEMA = json.loads(files("hws.topology").joinpath("topology.schema.json").read_text())
DEFINITIONS = SCHEMA["definitions"]


def faults(text):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(tomli.loads(text))]


def test_it_is_a_schema_with_the_parsers_keys_each_described():
    Draft7Validator.check_schema(SCHEMA)
    for table, keys in (
        (SCHEMA, documents.TOP_KEYS),
        (DEFINITIONS["filter"], documents.FILTER_KEYS),
        (DEFINITIONS["stream"], documents.STREAM_KEYS),
    ):
        assert set(table["properties"]) == set(keys)
        assert all(key["description"] for key in table["properties"].values())


@pytest.mark.parametrize("kind", sorted(registry.KINDS.keys() - {"filter"}))
def test_it_completes_the_registrys_names(kind):
    names = {*registry.KINDS[kind][1], *(registry.LINK_TRANSPORTS if kind == "transport" else ())}
    assert set(DEFINITIONS[f"{kind}Name"]["anyOf"][0]["enum"]) == names


@pytest.mark.parametrize("file", sorted(EXAMPLES.rglob("*.toml")), ids=lambda file: f"{file.parent.name}/{file.name}")
def test_every_example_is_valid(file):
    assert faults(file.read_text()) == []


def test_params_short_forms_and_subscriptions_are_valid():
    text = """
    types_from = ["types.toml"]
    types.fix = { fields = ["bus", "time"], tags = ["gps"] }
    [filters.a]
    use = "a.py:A"
    instances = "${n}"
    cores = "${cores}"
    carries = { out = { type = "fix", tags = ["clean"] }, late = "fix" }
    needs = { in = ["bus"] }
    [[streams]]
    subscribe = { type = "fix", fields = ["bus"] }
    to = "a"
    codecs = "lz4"
    transport = { use = "tcp", host = "localhost" }
    [[streams]]
    read = "in.txt"
    write = { path = "out.csv", header = false }
    """
    assert faults(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "nmae = 'x'",
        "filters.a = { instances = 2 }",
        "filters.a = { use = 'a.py:A', instances = 0 }",
        "filters.a = { use = 'a.py:A', instances = 'many' }",
        "filters.a = { use = 'a.py:A', place = 'anywhere' }",
        "filters.a = { use = 'a.py:A', carries = { out = { field = ['x'] } } }",
        "streams = [{ from = 'a' }]",
        "streams = [{ from = 'a', read = 'x.txt', to = 'b' }]",
        "streams = [{ from = 'a', to = 'b', encoders = [{ size = 3 }] }]",
        "streams = [{ read = { columns = ['x'] }, to = 'b' }]",
    ],
)
def test_mistakes_are_not(text):
    assert faults(text)
