"""Tokenizes rows, and marks the tokens that count.

A chat is rendered and tokenized whole, once. A turn is then found in that text, and its tokens by
their offsets. So no template can shift a span, as it can when a prompt is tokenized alone.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, pairwise
from typing import Any

from transformers import PreTrainedTokenizerBase

from mlx_axpby.lm._data.formats import ANSWERING, ROLES, Chat, Message
from mlx_axpby.lm._errors import TrainingError, failing_as

#: Of the rows that are tokenized together, on all cores.
BATCH_CHARACTERS = 1 << 19
#: Stands for a message's content. It is for private use, so no text starts or ends with it.
MARK = "\U0010fffd"
NO_BATCH: Any = None
DATE = re.compile(r"""strftime_now\(\s*["'](?P<format>[^"']*)["']\s*\)""")


@dataclass(frozen=True)
class Row:
    """Before truncation. Spans that would be cut off whole may be missing."""

    tokens: list[int]
    #: Ranges of the tokens that count.
    spans: list[tuple[int, int]]
    place: str = ""


@dataclass(frozen=True)
class _Rendered:
    place: str
    text: str
    chat: Chat | None


def shared_length(a: Any, b: Any) -> int:
    """The length of the common prefix of two strings or lists."""
    return len(os.path.commonprefix([a, b]))  # noqa: RUF071


class Tokenizing:
    def __init__(self, tokenizer: Any, train_on: str, longest: int, today: datetime) -> None:
        self.tokenizer, self.train_on, self.longest = tokenizer, train_on, longest
        self.plain = tokenizer.encode.__self__  # transformers', inside mlx-lm's wrapper
        is_usual = type(self.plain).encode is PreTrainedTokenizerBase.encode
        self.has_offsets = is_usual and self.plain.is_fast
        self.special = {*getattr(self.plain, "added_tokens_decoder", ())}
        # A template that prints the date must give the same tokens when the run is resumed.
        template, self.variables = getattr(self.plain, "chat_template", None), {}
        if isinstance(template, str) and DATE.search(template):
            dated = DATE.sub(lambda call: repr(today.strftime(call["format"])), template)
            self.variables["chat_template"] = dated

    def __call__(self, rows: Iterable[tuple[str, str | Chat]]) -> Iterator[Row]:
        """The rows are all texts, or all chats."""
        with ThreadPoolExecutor(1) as thread:  # it works while Python renders the next batch
            batches = ((each, thread.submit(self._encode, each)) for each in self._batches(rows))
            for (batch, encoded), _ in pairwise(chain(batches, [NO_BATCH])):
                yield from map(self._row, batch, *encoded.result())

    def _batches(self, rows: Iterable[tuple[str, str | Chat]]) -> Iterator[list[_Rendered]]:
        batch, characters = [], 0
        for place, row in rows:
            batch.append(self._rendered(place, row))
            characters += len(batch[-1].text) + 1
            if characters >= BATCH_CHARACTERS:
                yield batch
                batch, characters = [], 0
        if batch:
            yield batch

    def _rendered(self, place: str, row: str | Chat) -> _Rendered:
        if isinstance(row, str):
            rendered = _Rendered(place, row, None)
        elif not getattr(self.tokenizer, "has_chat_template", self.plain.chat_template):
            raise TrainingError(
                f"{place}: this is a chat, but the model has no chat template. Take its "
                'instruct version, or give rows of the form {"text": ...}.'
            )
        else:
            with failing_as(f"{place}: the model's chat template refuses the row"):
                rendered = _Rendered(place, self._render(row.messages, row), row)
                self._check_roles(place, row)
        try:
            rendered.text.encode()
        except UnicodeEncodeError as error:
            raise TrainingError(
                f"{place}: the text after {rendered.text[: error.start][-20:]!r} is not valid "
                "Unicode. Save the file as UTF-8, and keep both halves of an escaped emoji."
            ) from None
        return rendered

    def _render(self, messages: list[Message], chat: Chat, **options: bool) -> str:
        text: str = self.tokenizer.apply_chat_template(
            messages, tools=chat.tools, tokenize=False, **options, **self.variables
        )
        return text

    def _marked(self, chat: Chat, turn: int, end: int | None = None) -> tuple[str, str, str]:
        """The text before, at and after a turn's content, in the chat up to `end`."""
        mark = {"role": chat.messages[turn]["role"], "content": MARK}
        messages = [*chat.messages[:turn], mark, *chat.messages[turn + 1 : end]]
        return self._render(messages, chat).partition(MARK)

    def _check_roles(self, place: str, chat: Chat) -> None:
        roles = {message["role"]: turn for turn, message in enumerate(chat.messages)}
        for role in roles.keys() - ROLES:
            if not self._marked(chat, roles[role])[1]:
                raise TrainingError(f"{place}: the chat template does not know the role {role!r}.")

    def _encode(self, batch: list[_Rendered]) -> tuple[list[list[int]], list[Any]]:
        """A template writes its own special tokens."""
        texts = [row.text for row in batch]
        options = {"add_special_tokens": batch[0].chat is None, "verbose": False}
        if not self.has_offsets:
            return [self.plain.encode(text, **options) for text in texts], [None] * len(texts)
        encoded = self.plain(texts, return_attention_mask=False, **options)
        return encoded["input_ids"], encoded.encodings

    def _row(self, row: _Rendered, tokens: list[int], encoding: Any) -> Row:
        end = self.plain.eos_token_id
        if row.chat is None and end is not None and tokens[-1:] != [end]:
            tokens.append(end)
        if row.chat is None or self.train_on == "all":
            return Row(tokens, [(0, len(tokens))], row.place)

        def token_at(character: int) -> int:
            """The first that reaches past so many characters."""
            if encoding is None:
                before = self.plain.encode(row.text[:character], add_special_tokens=False)
                return shared_length(before, tokens)
            ends = range(len(tokens))
            return bisect_left(ends, character + 1, key=lambda i: encoding.token_to_chars(i)[1])

        messages = row.chat.messages
        answers = [i for i, message in enumerate(messages) if message["role"] in ANSWERING]
        spans = []
        with failing_as(f"{row.place}: the chat template refuses a part of the row"):
            for turn in answers if self.train_on == "assistant" else [len(messages) - 1]:
                first = token_at(self._start(row.text, row.chat, turn))
                if first >= self.longest:
                    break
                if turn == len(messages) - 1:
                    spans.append((first, len(tokens)))
                    break
                stop, slack = self._stop(row.text, row.chat, turn)
                after = token_at(stop)
                near = enumerate(tokens[after : token_at(stop + slack) + (slack > 0)], after + 1)
                spans.append((first, next((i for i, t in near if t in self.special), after)))
        return Row(tokens, spans, row.place)

    def _prefix(self, text: str, chat: Chat, count: int, **options: bool) -> int | None:
        """The length of the first messages, if the whole text starts with them."""
        try:
            start = self._render(chat.messages[:count], chat, **options)
        except Exception:  # a template may refuse a chat with no request, or no message at all
            return None
        return len(start) if text.startswith(start) else None

    def _start(self, text: str, chat: Chat, turn: int) -> int:
        """Where the model would begin to write this turn."""
        is_answer = chat.messages[turn]["role"] in ANSWERING
        found = self._prefix(text, chat, turn, add_generation_prompt=is_answer)
        return shared_length(text, self._marked(chat, turn)[0]) if found is None else found

    def _stop(self, text: str, chat: Chat, turn: int) -> tuple[int, int]:
        """Where a turn in the middle ends.

        If a template closes it in another way than a last turn, that is only known to be at a
        special token within the characters that follow. The second result says how many.
        """
        if (found := self._prefix(text, chat, turn + 1)) is not None:
            return found, 0
        content_end = len(text) - shared_length(text[::-1], self._marked(chat, turn)[2][::-1])
        closing = self._marked(chat, turn, turn + 1)[2]
        if text.startswith(closing, content_end):
            return content_end + len(closing), 0
        return content_end, len(closing)
