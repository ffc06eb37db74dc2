"""Upstream's published JSON Schemas."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator
from raes_contracts.corpus import corpus_family_root


def schema_violations(contract_id: str, payload: Any) -> Iterator[str]:
    for error in _validator(contract_id).iter_errors(payload):
        yield f"{contract_id} at {error.json_path}: {error.message:.300}"


@cache
def _validator(contract_id: str) -> Draft202012Validator:
    (path,) = corpus_family_root("schemas").rglob(f"{contract_id}.json")
    return Draft202012Validator(json.loads(path.read_bytes()))
