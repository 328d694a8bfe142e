"""Makes flags from a pydantic model's fields, so the command line cannot drift from it."""

import argparse
import json
import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tosaq import TosaqError
from tosaq.options import Options, check_goal, parse_options

Schema = dict[str, Any]


def existing_path(text: str) -> Path:
    if not os.access(text, os.R_OK):
        raise argparse.ArgumentTypeError(f"{text!r} is missing or unreadable")
    return Path(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    kinds = "A .tflite, .onnx, .keras, .h5 or frozen .pb file, or a SavedModel folder or archive."
    parser.add_argument("model", type=existing_path, metavar="MODEL", help=kinds)


def add_fields(
    parser: argparse.ArgumentParser, model: type[BaseModel], title: str, only: Collection[str] = ()
) -> None:
    """One flag a field. A flag that is not given leaves nothing in the namespace."""
    group = parser.add_argument_group(title)
    whole = model.model_json_schema()
    for name, field in model.model_fields.items():
        if only and name not in only:
            continue
        default = " ".join(field.default) if isinstance(field.default, list) else field.default
        hint = "" if default in (None, "", {}) or default is False else f"Default: {default}."
        group.add_argument(
            f"--{name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=f"{field.description or ''} {hint}".replace("%", "%%"),
            **_form_of(_resolve(whole["properties"][name], whole), whole),
        )


def given_fields(arguments: argparse.Namespace, model: type[BaseModel]) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in model.model_fields}


def add_options(parser: argparse.ArgumentParser, only: Collection[str] = ()) -> None:
    parser.add_argument(
        "--options", metavar="JSON", help="Job options as JSON text or a file. Their flags win."
    )
    add_fields(parser, Options, "job options", only)


def read_options(arguments: argparse.Namespace) -> Options:
    text = arguments.options or "{}"
    try:
        if not text.lstrip().startswith("{"):
            text = Path(text).read_text("utf-8-sig", errors="replace")
        base = parse_options(text).model_dump(exclude_unset=True)
        options = parse_options(base | given_fields(arguments, Options))
        check_goal(options)
    except (OSError, TosaqError) as error:
        arguments.usage_error(str(error))
    return options


def as_flags(options: Mapping[str, Any]) -> str:
    """Options to merge into a job's, as a shell takes them. A null removes its option."""
    parts = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is None or value in ([], {}):
            parts.append(f"(without {flag})")
        elif isinstance(value, bool):
            parts.append(flag if value else f"--no-{flag[2:]}")
        else:
            for each in value if isinstance(value, list) else [value]:
                parts.append(
                    shlex.join([flag, json.dumps(each) if isinstance(each, dict) else str(each)])
                )
    return " ".join(parts)


def _resolve(schema: Schema, whole: Schema) -> Schema:
    """The schema itself, past a reference or a choice between it and null."""
    choices = [choice for choice in schema.get("anyOf", []) if choice.get("type") != "null"]
    schema = choices[0] if len(choices) == 1 else schema
    found: Schema = whole["$defs"][Path(schema["$ref"]).name] if "$ref" in schema else schema
    return found


def _form_of(schema: Schema, whole: Schema) -> dict[str, Any]:
    kind = schema.get("type")
    if "enum" in schema:
        return {"choices": schema["enum"]}
    if kind == "boolean":
        return {"action": argparse.BooleanOptionalAction}
    record = _resolve(schema["items"], whole) if kind == "array" else schema
    if record.get("type") == "object":
        keys = "{" + ",".join(record["properties"]) + "}" if "properties" in record else "NAME"
        return {
            "action": _Pairs,
            "nargs": "+",
            "metavar": (f"{keys}=VALUE", "..."),
            "const": (record, kind == "array"),
        }
    if any(choice.get("type") == "object" for choice in schema.get("anyOf", [])):
        return {"type": _number_or_pairs, "metavar": "N|NAME=N,..."}
    if kind == "array":
        return {"action": "extend", "nargs": "+", "metavar": "NAME"}
    return {"metavar": "TEXT" if kind == "string" else "N"}


def _number_or_pairs(word: str) -> Any:
    if word.startswith("{"):
        return json.loads(word)
    pairs = [part.rpartition("=") for part in word.split(",")]
    return {name: value for name, _, value in pairs} if "=" in word else word


class _Pairs(argparse.Action):
    """KEY=VALUE words, with commas in a list. They add to a mapping, or make one more record."""

    def __call__(self, _: Any, namespace: argparse.Namespace, words: Any, flag: Any = None) -> None:
        schema, is_list = self.const
        before = vars(namespace).get(self.dest)
        record: dict[str, Any] = {}
        try:
            for word in words:
                record |= self._parse(word, schema)
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        merged = [*(before or []), record] if is_list else (before or {}) | record
        setattr(namespace, self.dest, merged)

    def _parse(self, word: str, schema: Schema) -> Any:
        if word.startswith("{"):
            try:
                return json.loads(word)
            except ValueError as error:
                raise argparse.ArgumentError(self, f"{word!r} is not JSON: {error}") from None
        # A user's name, which may hold "=", is the key of a mapping and the value of a record.
        fields = schema.get("properties")
        key, equals, value = word.partition("=") if fields else word.rpartition("=")
        if not equals:
            raise argparse.ArgumentError(self, f"{word!r} is not of the form KEY=VALUE")
        expected = fields.get(key, {}) if fields else schema["additionalProperties"]
        if "array" in [each.get("type") for each in expected.get("anyOf", [expected])]:
            return {key: value.split(",") if value else []}
        if key == "ini" and value.startswith("@"):
            return {key: Path(existing_path(value[1:])).read_text("utf-8-sig", errors="replace")}
        return {key: value}
