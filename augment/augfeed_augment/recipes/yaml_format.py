"""A RecipeFile, or another versioned message, as YAML.

The reader walks YAML's nodes beside the message's fields. So an error knows its line, and the field,
not YAML's guess, gives a value its type: 1e-3 is a number, and a folder named 2007 is text.
"""

from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import yaml
from google.protobuf import json_format
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct
from yaml.representer import SafeRepresenter

from augfeed_augment.recipes.errors import RecipeError, shown, suggestion
from augfeed_augment.recipes.limits import MAX_STEPS
from augfeed_augment.recipes.plugin_checks import takes_text
from augfeed_augment.recipes.schedules import FROM_END
from augfeed_augment.recipes.step_tree import NamedStep, name_apart, walk
from augfeed_protos.v1.recipe_pb2 import Recipe, RecipeFile
from augfeed_protos.v1.steps_pb2 import Step

VERSION = 1
_MOST_VALUES = 100_000
_KINDS = Step.DESCRIPTOR.fields_by_name
_WRITTEN_AS = {kept: written for written, kept in FROM_END.items()} | {"text_options": "options"}

Versioned = TypeVar("Versioned", bound=Message)

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
# The nodes of a mapping's keys and values, by name.
_Entries = dict[str, tuple[yaml.Node, yaml.Node]]


def to_yaml(recipe_file: RecipeFile) -> str:
    """YAML that loads back to an equal message."""
    fields = to_fields(recipe_file)
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)


def to_fields(recipe_file: RecipeFile) -> dict[str, Any]:
    """What `from_fields` takes."""
    return dict(_as_written(json_format.MessageToDict(recipe_file, preserving_proto_field_name=True)))


def _as_written(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_as_written, value)]
    if not isinstance(value, dict):
        return value
    if "text_options" in value:
        value["options"] = value.get("options", {}) | value.pop("text_options")
    # A plug-in's options have names of its own.
    return {
        _WRITTEN_AS.get(name, name): item if name == "options" else _as_written(item)
        for name, item in value.items()
    }


def from_yaml(content: bytes, load_preset: Callable[[str], RecipeFile]) -> tuple[RecipeFile, dict[str, int]]:
    """The file laid over its preset: mappings merge, lists replace and null removes.

    Also returns the line of each field that the file sets, by its path.
    """
    with _yaml_errors():
        reader = _Reader(_parse(content, "preset: ssd300"))
        return _over_preset(reader, load_preset), reader.lines


def from_fields(fields: dict[str, Any], load_preset: Callable[[str], RecipeFile]) -> RecipeFile:
    """As `from_yaml`, for plain dicts, lists and scalars."""
    with _yaml_errors():
        return _over_preset(_Reader(SafeRepresenter(sort_keys=False).represent_data(fields)), load_preset)


def set_fields(message: Message, fields: dict[str, Any]) -> None:
    """Lays plain values over a message, by the rules of a file."""
    with _yaml_errors():
        _Reader(SafeRepresenter(sort_keys=False).represent_data(fields)).read(message)


def _over_preset(reader: "_Reader", load_preset: Callable[[str], RecipeFile]) -> RecipeFile:
    header = reader.header(RecipeFile(), VERSION, "preset")
    result = reader.read(load_preset(header.preset) if header.HasField("preset") else RecipeFile())
    result.ClearField("preset")
    result.version = VERSION
    return result


def message_from_yaml(content: bytes, kind: type[Versioned], version: int, first_line: str) -> Versioned:
    """`version` is the newest that may be read, and `first_line` a hint for an empty file."""
    with _yaml_errors():
        reader = _Reader(_parse(content, first_line))
        reader.header(kind(), version)
        return reader.read(kind())


@contextmanager
def _yaml_errors() -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise RecipeError(f"line {line}: not valid YAML: {problem}") from None
    except yaml.YAMLError as error:
        raise RecipeError(f"is not UTF-8 text ({str(error).splitlines()[0]}); save it as UTF-8") from None
    except RecursionError:
        raise RecipeError("is nested too deeply, or merges a mapping into itself") from None


def _parse(content: bytes, first_line: str) -> yaml.Node:
    root: yaml.Node | None = yaml.compose(content, Loader=yaml.SafeLoader)
    if root is None:
        raise RecipeError(f"is empty; start with a line such as '{first_line}'")
    return root


class _Reader:
    def __init__(self, root: yaml.Node) -> None:
        # Merges of merges would otherwise take exponential time.
        self._entries = cache(self._list_entries)
        self._top = self._entries(root, "the file")
        self.lines: dict[str, int] = {}
        self._steps = self._values = 0

    def header(self, message: Versioned, newest: int, *names: str) -> Versioned:
        """Reads `version` and these fields alone: a newer version explains the unknown fields after it."""
        self._apply({name: self._top[name] for name in ("version", *names) if name in self._top}, message, "")
        if (version := getattr(message, "version", 0)) > newest:
            problem = f"version is {version}: this augfeed reads up to {newest}; upgrade it"
            raise _error(self._top["version"][0], problem)
        return message

    def read(self, message: Versioned) -> Versioned:
        self._apply(self._top, message, "")
        return message

    def _list_entries(self, node: yaml.Node, path: str) -> _Entries:
        if not isinstance(node, yaml.MappingNode):
            raise _error(node, f"{path} is {_described(node)}: write a mapping of 'field: value'")
        own: _Entries = {}
        merged: _Entries = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._entries(source, "<<") | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise _error(key, f"{path} has {_described(key)} as a key: write a field's name")
            elif key.value in own:
                first_line = own[key.value][0].start_mark.line + 1
                raise _error(key, f"{shown(key.value)} is already given on line {first_line}: keep one")
            else:
                own[key.value] = key, value
        return merged | own

    def _apply(self, entries: _Entries, message: Message, prefix: str) -> None:
        fields = message.DESCRIPTOR.fields_by_name
        # Removals come first, so that one task can make way for the other in any order. Options come last,
        # since the plug-in that `use` names gives them their types.
        order = sorted(entries, key=lambda name: (entries[name][1].tag != _NULL, name == "options"))
        for name, (key, node) in ((name, entries[name]) for name in order):
            if name not in fields or name in _WRITTEN_AS:
                known = [each for each in fields if each not in _WRITTEN_AS]
                raise _error(key, f"unknown field {shown(prefix + name)}: {suggestion(name, known)}")
            if name in FROM_END:
                self._set_epoch(message, name, node, prefix + name)
                continue
            if node.tag == _NULL and isinstance(message, Step):
                raise _error(key, f"{prefix}{name} has no value: write '{name}: {{}}' for its defaults")
            if node.tag == _NULL:
                for cleared in {name, *(kept for kept in fields if _WRITTEN_AS.get(kept) == name)}:
                    message.ClearField(cleared)
                continue
            choice = fields[name].containing_oneof
            if isinstance(message, Step) and message.WhichOneof("kind"):
                raise _error(key, f"{prefix}{name} shares an item with another step: put '- ' before each")
            if choice and (other := message.WhichOneof(choice.name)) not in (None, name):
                raise _error(key, f"{prefix}{name} is given, but the recipe already has {other}: keep one")
            self._set(message, fields[name], node, prefix + name)

    def _set(self, message: Message, field: Any, node: yaml.Node, path: str) -> None:
        target = getattr(message, field.name)
        if node.start_mark:
            self.lines[path] = node.start_mark.line + 1
        if isinstance(message, Step):
            # Aliases could otherwise unfold into millions of steps.
            self._steps += 1
            if self._steps > 2 * MAX_STEPS:
                raise _error(node, f"there are too many steps: use at most {MAX_STEPS} in a phase")
        if isinstance(target, Struct):
            target.update({name: self._plain(item) for name, (_, item) in self._entries(node, path).items()})
        elif isinstance(target, Message):
            target.SetInParent()
            self._apply(self._entries(node, path), target, f"{path}.")
        elif isinstance(target, MutableMapping):
            for name, (_, item) in self._entries(node, path).items():
                kept = "text_options" if takes_text(message, name) else field.name
                if item.tag == _NULL:
                    getattr(message, kept).pop(name, None)
                    continue
                entry = getattr(message, kept).GetEntryClass()()
                self._set(entry, entry.DESCRIPTOR.fields_by_name["value"], item, f"{path}.{name}")
                message.MergeFrom(type(message)(**{kept: {name: entry.value}}))
        elif not isinstance(target, MutableSequence):
            setattr(message, field.name, _scalar(message, field, node, path))
        elif isinstance(message, Recipe) and field.name == "steps" and isinstance(node, yaml.MappingNode):
            self._change_steps(message, node, path)
        elif isinstance(node, yaml.ScalarNode) and _takes_one_or_more(field):
            target[:] = [_scalar(message, field, node, path)]
        elif not isinstance(node, yaml.SequenceNode):
            raise _error(node, f"{path} is {_described(node)}: write a list, in [brackets]")
        else:
            message.ClearField(field.name)
            items = getattr(message, field.name)
            for index, item in enumerate(node.value):
                if field.message_type:
                    self._read_item(items.add(), item, f"{path}[{index}]")
                else:
                    items.append(_scalar(message, field, item, f"{path}[{index}]"))

    def _set_epoch(self, message: Message, name: str, node: yaml.Node, path: str) -> None:
        message.ClearField(name)
        message.ClearField(FROM_END[name])
        if node.tag != _NULL:
            is_negative = isinstance(node, yaml.ScalarNode) and node.value.startswith("-")
            kept = FROM_END[name] if is_negative and node.value.strip("-0.") else name
            self._set(message, message.DESCRIPTOR.fields_by_name[kept], node, path)

    def _plain(self, node: yaml.Node) -> Any:
        """Scalars stay text, since only the field that gets one knows its type."""
        self._values += 1
        if self._values > _MOST_VALUES:  # aliases could otherwise unfold into millions
            raise _error(node, f"the overrides have more than {_MOST_VALUES:,} values")
        if isinstance(node, yaml.MappingNode):
            return {name: self._plain(item) for name, (_, item) in self._entries(node, "a value").items()}
        if isinstance(node, yaml.SequenceNode):
            return [*map(self._plain, node.value)]
        return None if node.tag == _NULL else node.value

    def _read_item(self, message: Message, node: yaml.Node, path: str) -> None:
        if node.start_mark:
            self.lines[path] = node.start_mark.line + 1
        if isinstance(message, Step) and isinstance(node, yaml.ScalarNode) and node.value in _KINDS:
            raise _error(node, f"{path} is only a name: write '{node.value}: {{}}' for its defaults")
        self._apply(self._entries(node, path), message, f"{path}.")

    def _change_steps(self, recipe: Recipe, node: yaml.Node, path: str) -> None:
        """A mapping names steps of the recipe, to change them, remove them or add others beside them."""
        if not recipe.steps:
            raise _error(node, f"{path} is a mapping: write a list, with '- ' before each step")
        steps = {each.name: each for each in walk(recipe.steps)}
        # Each puts new steps in the place of a slice of a step's siblings.
        edits: list[tuple[int, int, NamedStep, list[Step]]] = []
        for name, (key, fields) in self._entries(node, path).items():
            if name not in steps:
                raise _error(key, f"there is no step {shown(name)}: {suggestion(name, steps)}")
            step, own = steps[name], f"{path}.{name}"
            if fields.tag == _NULL:
                edits.append((step.index, step.index + 1, step, []))
                continue
            entries = dict(self._entries(fields, own))
            for side, at in {"before": step.index, "after": step.index + 1}.items():
                if side in entries:
                    edits.append((at, at, step, self._new_steps(entries.pop(side)[1], f"{own}.{side}")))
            self._apply(entries, step.settings, f"{own}.")
        name_apart([new for *_, new in edits], set(steps))
        # From the end, so that no edit moves the place of another.
        for start, stop, step, new in sorted(
            edits, key=lambda edit: (*edit[:2], edit[2].index), reverse=True
        ):
            del step.siblings[start:stop]
            for each in reversed(new):
                step.siblings.insert(start, each)

    def _new_steps(self, node: yaml.Node, path: str) -> list[Step]:
        """One step, or a list of them."""
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        steps = [Step() for _ in items]
        for index, (step, item) in enumerate(zip(steps, items, strict=True)):
            self._read_item(step, item, f"{path}[{index}]")
        return steps


def _takes_one_or_more(field: Any) -> bool:
    """Sizes, fills and the like, in which one number stands for a list of one."""
    return not field.message_type and (field.name == "size" or field.file is Step.DESCRIPTOR.file)


def _scalar(message: Message, field: Any, node: yaml.Node, path: str) -> Any:
    """The node's text as a value of the field, by the rules of protobuf's JSON mapping."""
    if isinstance(node, yaml.ScalarNode):
        value = node.value
        if field.type == field.TYPE_BOOL:
            value = yaml.SafeLoader.bool_values.get(value.lower(), value)
        scratch = type(message)()
        repeated = isinstance(getattr(scratch, field.name), MutableSequence)
        try:
            json_format.ParseDict({field.name: [value] if repeated else value}, scratch)
        except json_format.ParseError:
            pass
        else:
            return getattr(scratch, field.name)[0] if repeated else getattr(scratch, field.name)
    raise _error(node, f"{path} is {_described(node)}: write {_expected(field)}")


def _expected(field: Any) -> str:
    if field.enum_type:
        return f"one of {', '.join(field.enum_type.values_by_name)}"
    return {
        field.TYPE_BOOL: "true or false",
        field.TYPE_FLOAT: "a number, such as 0.5",
        field.TYPE_DOUBLE: "a number, such as 0.5",
        field.TYPE_UINT32: "a whole number from 0 to 4294967295",
        field.TYPE_INT32: "a whole number",
    }.get(field.type, "text")


def _described(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return shown(node.value)
    return "a list" if isinstance(node, yaml.SequenceNode) else "a mapping"


def _error(node: yaml.Node, problem: str) -> RecipeError:
    return RecipeError(f"line {node.start_mark.line + 1}: {problem}" if node.start_mark else problem)
