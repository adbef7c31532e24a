"""Checks a row, in any of the formats that we know, and gives it as a text or a chat."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlx_axpby.lm._data.sources import Source
from mlx_axpby.lm._errors import TrainingError

Message = dict[str, Any]
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}
#: A template leaves out, without a word, a role that it does not know.
ROLES = {"system", "developer", "user", "assistant", "model", "tool", "function", "ipython"}
ANSWERING = ("assistant", "model")
SIDES = ("chosen", "rejected")
#: The keys that the prompt of a pair may have.
PROMPTS = ("prompt", "question", "instruction", "conversations", "messages")
JSON_NAMES = {dict: "an object", list: "a list", str: "a string", type(None): "null"}


class BadRowError(Exception):
    """The caller adds where the row stands."""


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: Any = None


#: The keys that a row must have, and what reads it, given the row and those keys.
Format = tuple[tuple[str, ...], Callable[..., str | Chat]]


def read(
    source: Source, wants_turns: bool, wants_pairs: bool = False
) -> Iterator[tuple[str, str | Chat]]:
    """The first row decides the format of all. A pair gives its chosen side, and then the other."""
    chosen = None
    for place, row in source.rows:
        try:
            if not isinstance(row, dict):
                raise BadRowError(f"a row must be an object, but this is {_kind(row)}.")
            if wants_pairs:
                yield from ((place, _side(row, side, source.options)) for side in SIDES)
                continue
            keys, convert = chosen = chosen or _format_of(row, source.options, wants_turns)
            _require(row, *keys)
            yield place, convert(row, *keys)
        except BadRowError as error:
            is_pair = isinstance(row, dict) and row.keys() >= {*SIDES} and not wants_pairs
            hint = " To train on pairs, give --objective dpo." * is_pair
            raise TrainingError(f"{place}: {error}{hint}") from None


def _require(row: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if key not in row:
            raise BadRowError(f"the row has no {key!r}. Its keys are {list(row)}.")


def _format_of(row: dict[str, Any], options: Mapping[str, Any], wants_turns: bool) -> Format:
    def key(feature: str, usual: str) -> str:
        return str(options.get(f"{feature}_feature") or usual)

    text: Format = ((key("text", "text"),), _string)
    formats: list[Format] = [
        ((key("prompt", "prompt"), key("completion", "completion")), _completion),
        ((key("chat", "messages"),), _messages),
        (("conversations",), _messages),
        (("instruction", "output"), _alpaca),
    ]
    formats.insert(len(formats) if wants_turns else 2, text)  # Alpaca's rows have a text too
    found = [each for each in formats if row.keys() >= {*each[0]}]
    found += [each for each in formats if row.keys() & {*each[0]}]  # to name the key that it lacks
    if not found:
        known = "; ".join(" and ".join(keys) for keys, _ in formats)
        raise BadRowError(f"the row has the keys {list(row)}, but needs one of: {known}.")
    if found[0] is text and wants_turns:
        raise BadRowError(
            "a text has no turns to choose from. Leave out --mask-prompt or --train-on."
        )
    return found[0]


def _kind(value: object) -> str:
    return JSON_NAMES.get(type(value)) or f"{value!r:.40}"


def _string(holder: dict[str, Any], key: str) -> str:
    value = holder.get(key)
    if type(value) is int:  # a label, or the answer to a sum
        return str(value)
    if not isinstance(value, str):
        found = _kind(value) if key in holder else "missing"
        raise BadRowError(f"{key!r} must be a string, but it is {found}.")
    return value


def _exchange(request: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": request}, {"role": "assistant", "content": answer}]


def _system(row: dict[str, Any]) -> list[Message]:
    return [{"role": "system", "content": _string(row, "system")}] if row.get("system") else []


def _completion(row: dict[str, Any], prompt: str, completion: str) -> Chat:
    if isinstance(row[prompt], list) and isinstance(row[completion], list):  # as TRL has them
        return _messages(row | {prompt: row[prompt] + row[completion]}, prompt)
    return Chat(_exchange(_string(row, prompt), _string(row, completion)), row.get("tools"))


def _alpaca(row: dict[str, Any], instruction: str, output: str) -> Chat:
    messages = _system(row)
    history = row.get("history") or []
    for pair in history if isinstance(history, list) else [history]:
        if not (isinstance(pair, list) and list(map(type, pair)) == [str, str]):
            raise BadRowError("'history' must be a list of pairs of a request and an answer.")
        messages += _exchange(*pair)
    parts = [
        _string(row, instruction),
        _string(row, "input") if row.get("input") is not None else "",
    ]
    request = "\n\n".join(filter(None, parts))
    return Chat(messages + _exchange(request, _string(row, output)), row.get("tools"))


def _side(row: dict[str, Any], side: str, options: Mapping[str, Any]) -> Chat:
    """The prompt and the answer may each be text or messages, and those may repeat the prompt."""
    _require(row, side)
    if isinstance(row[side], list | dict):
        listed = [row[side]] if isinstance(row[side], dict) else row[side]
        answer = _messages({side: listed}, side).messages
    else:
        answer = [{"role": "assistant", "content": _string(row, side)}]
    if answer[-1]["role"] not in ANSWERING:
        raise BadRowError(f"{side!r} must end with an answer, not the role {answer[-1]['role']!r}.")
    keys = [str(options.get("prompt_feature") or "prompt"), *PROMPTS]
    key = next((key for key in keys if row.get(key) is not None), keys[0])
    if answer[0]["role"] not in ANSWERING:
        prompt = []
    elif key == "instruction":
        prompt = _alpaca(row | {side: ""}, key, side).messages[:-1]
    elif isinstance(row.get(key), list):
        prompt = _messages(row, key).messages
    else:
        prompt = [{"role": "user", "content": _string(row, key)}]
    system = _system(row) if [*prompt, *answer][0]["role"] != "system" else []
    return Chat(system + prompt + answer, row.get("tools") or None)


def _messages(row: dict[str, Any], key: str) -> Chat:
    if not (isinstance(row[key], list) and row[key]):
        found = "empty" if row[key] == [] else _kind(row[key])
        raise BadRowError(f"{key!r} must be a list of messages, but it is {found}.")
    messages = _system(row) if key == "conversations" else []
    for number, message in enumerate(row[key], 1):
        try:
            messages.append(_message(message))
        except BadRowError as error:
            raise BadRowError(f"in message {number}, {error}") from None
    return Chat(messages, row.get("tools") or None)


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadRowError(f"there must be an object with a role, but there is {_kind(given)}.")
    is_sharegpt = "from" in given and "role" not in given
    role_key, content_key = ("from", "value") if is_sharegpt else ("role", "content")
    role = _string(given, role_key)
    plain = role.strip().lower()
    if (usual := SHAREGPT_ROLES.get(plain, plain)) in ROLES:
        role = usual
    content = given.get(content_key)
    if isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content):
        if others := {str(part["type"]) for part in content} - {"text"}:
            raise BadRowError(f"there is a part of type {others.pop()!r}. Only text is trained.")
        content = "".join(_string(part, "text") for part in content)
    elif not (given.get("tool_calls") or (role == "tool" and content is not None)):
        content = _string(given, content_key)
    kept = {k: v for k, v in given.items() if v is not None}  # Parquet fills in nulls
    return kept | {"role": role, "content": "" if content is None else content}
