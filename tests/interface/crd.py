"""The schema of a GPUPool's spec, from its types, in the structural form that a CRD needs."""

import re
from typing import Annotated

import msgspec
import yaml

from gpu_autoscale.codec.ours.pool_spec import SPEC_RULES, PoolSpec
from tests.tools import ROOT

PATH = ROOT / "manifests/base/crd.yaml"
START, END = "            # Generated from codec/ours/pool_spec.py by `make reference`.\n", "            status:\n"
QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "minimum": 0,
    "pattern": "^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$",
}
OPERATOR_RULE = {
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values, and Exists and DoesNotExist take none",
}
# By field: how lists merge, and the rules of Kubernetes' own label selector.
EXTRAS = {
    **{name: {"x-kubernetes-list-type": "atomic"} for name in ("machineSets", "machineDeployments", "nodePools")},
    "reservations": {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    "podSelector": {"x-kubernetes-map-type": "atomic"},
    "matchLabels": {"description": "Labels that the pod must have."},
    "matchExpressions": {"description": "Requirements that its labels must all meet.", "maxItems": 100},
    "matchExpressions[]": {"required": ["key", "operator"], "x-kubernetes-validations": [OPERATOR_RULE]},
    "key": {"description": "The label."},
    "operator": {"description": "How it relates to the values.", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
    "values": {"description": "For In and NotIn."},
}
# A default in a CRD is written into every object, and OLM refuses an upgrade that adds one.
DEFAULTED = {"minNodes", "idleTimeout", "count", "timeZone"}


def structural(schema, definitions, name=""):
    """References are inlined, and null, which the API server drops, is no choice."""
    schema = dict(schema)
    choices = [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]
    if len(choices) > 1:
        return QUANTITY if len(choices) == 2 else {"x-kubernetes-preserve-unknown-fields": True}
    if choices or "$ref" in schema:
        inner = choices[0] if choices else definitions[schema.pop("$ref").rpartition("/")[2]]
        return structural(inner | schema, definitions, name)
    schema = {key: value for key, value in schema.items() if key != "title" and value != []}
    if name not in DEFAULTED:
        schema.pop("default", None)
    if "enum" in schema:
        schema["type"] = "string"
    if "properties" in schema:
        schema["properties"] = {key: structural(each, definitions, key) for key, each in schema["properties"].items()}
    for key in {"items", "additionalProperties"} & schema.keys():
        schema[key] = structural(schema[key], definitions, f"{name}[]")
    first = {key: schema[key] for key in ("description", "type", "required") if key in schema}
    return first | schema | EXTRAS.get(name, {})


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def text():
    """The CRD as it should be. Its status is not generated."""
    [schema], definitions = msgspec.json.schema_components([Annotated[PoolSpec, SPEC_RULES]])
    spec = yaml.dump({"spec": structural(schema, definitions)}, Dumper=Dumper, sort_keys=False, width=100)
    before, after = PATH.read_text().split(START)
    return before + START + re.sub("(?m)^(?=.)", " " * 12, spec) + after[after.index(f"\n{END}") + 1 :]
