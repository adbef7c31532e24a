"""Data as people have it: formats, encodings, errors, and which tokens count."""

import json
import re
import tracemalloc
from datetime import datetime
from pathlib import Path

import pytest

pytest.importorskip("mlx_lm")

from mlx_lm.tokenizer_utils import TokenizerWrapper
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast

from lm.runs import FLAGS, LORA_ON_THE_CPU, ROWS, TRAIN, assert_same_bits, write_rows
from mlx_axpby.lm import TrainingError, _model
from mlx_axpby.lm._data import formats, json_rows
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._data.sources import Source
from mlx_axpby.lm._data.tokenizing import Tokenizing
from processes import python

TEXTS = [{"text": "naïve \u2028 😀"}, {"text": "two\nlines"}, {"text": '[{"a": 1}],'}]
LINES = [json.dumps(row, ensure_ascii=False) for row in TEXTS]
SAVED_AS = {
    "no last newline": "\n".join(LINES).encode(),
    "Windows": "".join(f"{line}\r\n" for line in LINES).encode("utf-8-sig"),
    "PowerShell": "".join(f"{line}\r\n" for line in LINES).encode("utf-16"),
    "old Mac": "\r".join(LINES).encode(),
    "blank lines": ("\n \n" + "\n\n\t\n".join(LINES) + "\n\n").encode(),
    "joined files": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "commas": ",\n".join([*LINES, ""]).encode(),
    "escapes": "\n".join(map(json.dumps, TEXTS)).encode(),
    "array": json.dumps(TEXTS).encode(),
    "indented array": json.dumps(TEXTS, indent=2).encode("utf-8-sig"),
    "jq": "\n".join(json.dumps(row, indent=2) for row in TEXTS).encode(),
}


@pytest.mark.parametrize("block", [1, 7, 1 << 20])
@pytest.mark.parametrize("contents", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_it_is_saved_gives_the_clean_rows(tmp_path, monkeypatch, contents, block):
    monkeypatch.setattr(json_rows, "BLOCK", block)
    (path := tmp_path / "train.jsonl").write_bytes(contents)
    assert [row for _, row in json_rows.read(path)] == TEXTS


GOOD = "".join(json.dumps(row) + "\n" for row in ROWS[:4]) + "\n"
BAD_SIXTH_LINES = {
    '{"prompt": "w3", "completion": "w4"': "not valid JSON: Expecting ',' delimiter .* on line 7",
    '{"prompt": "w3", "completion": "w4}': "not valid JSON: Invalid control character at the end",
    "{'prompt': 'w3'}": """not valid JSON: Expecting property name .* at "'prompt""",
    '{"prompt": "w3"}': r"the row has no 'completion'. Its keys are \['prompt'\]",
    '{"prompt": "w3", "completion": null}': "'completion' must be a string, but it is null",
    '{"prompt": NaN, "completion": "w4"}': "'prompt' must be a string, but it is nan",
    '"w3"': "a row must be an object, but this is a string",
    '{"prompt": "w3 caf\udce9", "completion": "w4"}': "after 'user w3 caf' is not valid Unicode",
    r'{"prompt": "w3 \ud83d", "completion": "w4"}': "both halves of an escaped emoji",
    '{"a": ' * 65 + "1" + "}" * 65: "nested more than 64 deep",
    '{"a": ' + "[" * 100_000: "nested more than 64 deep",
    '{"a": "' + "w" * 8_000_000 + '"}': "more than 8,000,000 characters",
    '{"a": "' + "w" * 20_000_000: "more than 8,000,000 characters",
}


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(_model, "load", lambda settings: pytest.fail("the weights are loaded"))


@pytest.mark.parametrize(
    ("line", "cause"), BAD_SIXTH_LINES.items(), ids=range(len(BAD_SIXTH_LINES))
)
def test_a_bad_row_is_named_before_the_weights_are_loaded(run, no_weights, line, cause):
    Path("bad.jsonl").write_bytes(f"{GOOD}{line}\n{GOOD}".encode(errors="surrogateescape"))
    assert re.search(
        f"error: bad.jsonl, line 6: .*{cause}", run(f"{TRAIN} --data bad.jsonl", status=1)
    )


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (None, "--data ./dta", r"There is no file or folder \./dta\.$"),
        (None, "--data trian.jsonl", "There is no file or folder trian.jsonl"),
        (None, "--data float32", "float32 has no train set. A folder needs train.jsonl"),
        (None, "--data data/train.jsonl --test", "has no test set"),
        ("\n", "", "rows.json has no rows"),
        ('[{"text": "w3"},', "", "line 1: the file ends before its array does"),
        (
            '{"question": "w3"}',
            "",
            r"keys \['question'\], but needs one of: prompt and completion;",
        ),
        ('{"text": "w3"}', "--mask-prompt", "a text has no turns"),
        ('{"messages": []}', "", "'messages' must be a list of messages, but it is empty"),
        ('{"messages": [{"role": "user"}]}', "", "in message 1, 'content' must be .* missing"),
        ('{"instruction": null, "output": "w3"}', "", "'instruction' must be a string"),
        ('{"output": "w3"}', "", "the row has no 'instruction'"),
        ('{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "", "type 'image'"),
        (
            '{"messages": [{"role": "user", "content": "w3"}]}',
            "--train-on assistant",
            "None of the 1",
        ),
    ],
)
def test_data_that_cannot_be_used_is_named(run, no_weights, contents, flags, message):
    Path("rows.json").write_text(contents or "")
    assert re.search(message, run(f"{TRAIN} --data rows.json {flags}", status=1))


def test_a_mistyped_folder_is_named_without_datasets(run, no_weights, monkeypatch):
    monkeypatch.setattr("mlx_axpby.lm._data.sources.find_spec", lambda name: None)
    error = run(f"{TRAIN} --data dta", status=1)
    assert re.search("There is no file or folder dta, .* pip install datasets", error)


def chat_of(row, keys=("role", "content"), roles=("user", "assistant"), wrap=str):
    return [
        dict(zip(keys, pair, strict=True))
        for pair in zip(roles, map(wrap, row.values()), strict=True)
    ]


FORMATS = {
    "messages": lambda row: {"messages": chat_of(row)},
    "parts": lambda row: {"messages": chat_of(row, wrap=lambda t: [{"type": "text", "text": t}])},
    "ShareGPT": lambda row: {"conversations": chat_of(row, ("from", "value"), ("human", "GPT "))},
    "TRL": lambda row: {"prompt": chat_of(row)[:1], "completion": chat_of(row)[1:]},
    "Alpaca": lambda row: {
        "instruction": row["prompt"].partition(" ")[0],
        "input": row["prompt"].partition(" ")[2],
        "output": row["completion"],
        "text": "as the original has it too",
    },
}


@pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
def test_each_format_trains_the_same(run, convert):
    Path("rows.json").write_text(json.dumps(list(map(convert, ROWS)), indent=1))
    run(f"{TRAIN} --mask-prompt --adapter-path clean")
    assert "valid: no rows" in run(f"{TRAIN} --mask-prompt --data rows.json")
    assert_same_bits("ours", "clean")


def test_an_empty_validation_file_and_renamed_keys(run):
    write_rows("own", train=[{"q": r["prompt"], "a": r["completion"]} for r in ROWS], valid=[])
    Path("keys.yaml").write_text("prompt_feature: q\ncompletion_feature: a", "utf-8-sig")
    run(f"{TRAIN} --adapter-path clean")
    run(f"{TRAIN} --data own -c keys.yaml")
    assert_same_bits("ours", "clean")


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_parquet_and_hf_dataset_go_through_datasets(run, monkeypatch, tmp_path):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    datasets.Dataset.from_list(ROWS).to_parquet("table/train.parquet")
    halves = [{"path": "table", "train_split": split} for split in ("train[:3]", "train[3:]")]
    Path("hub.yaml").write_text(json.dumps({"hf_dataset": halves}))
    run(f"{TRAIN} --adapter-path clean")
    for flags in ["--data table", "--data table/train.parquet", "-c hub.yaml"]:
        run(f"{TRAIN} {flags}")
        assert_same_bits("ours", "clean")
    assert "There is no file or folder dta, and it cannot be" in run(
        f"{TRAIN} --data dta", status=1
    )


def test_utf8_in_the_c_locale(run):
    rows = [row | {"prompt": f"{row['prompt']} é😀"} for row in ROWS]
    Path("rows.jsonl").write_bytes(
        "\n".join(json.dumps(r, ensure_ascii=False) for r in rows).encode()
    )
    flags = f"{TRAIN} --data rows.jsonl"
    run(flags)
    locale = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "MLX_DISABLE_COMPILE": "1",
    }
    arguments = [*LORA_ON_THE_CPU, *f"--model float32 {FLAGS} {flags}".split()]
    output = python(*arguments, FORCE_COLOR="1", **locale).stdout
    assert "\x1b" not in output
    assert_same_bits("ours", "adapters")
    if "Loss plot" in output:
        assert Path("adapters/loss.png").read_bytes().startswith(b"\x89PNG")


EACH = "{% for m in messages %}"
TURN = "<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
#: A template, and what must count of the first answer and of the last.
TEMPLATES = {
    "plain": (EACH + TURN + PROMPT, "<b> one</s>\n", " two</s>\n"),
    "an empty think block in the prompt alone": (
        EACH + TURN + PROMPT.replace("\n", "\n<think>\n\n</think>\n\n"),
        "<b> one</s>\n",
        " two</s>\n",
    ),
    "an empty think block in the last turn alone": (
        EACH
        + TURN.replace("{{ m.c", "{{ '<think></think>' if loop.last and m.role != 'user' }}{{ m.c")
        + PROMPT,
        "<b> one</s>\n",
        "<think></think> two</s>\n",
    ),
    "the system prompt in the last request": (
        EACH + "{% if m.role == 'user' %}[INST]{{ 'Be brief.' if loop.revindex <= 2 }}"
        "{{ m.content }}[/INST]{% else %}{{ m.content | trim }}</s>{% endif %}{% endfor %}",
        "<b> one</s>",
        "two</s>",
    ),
    "another token ends the last turn": (
        EACH + "<s>{{ m.content }}{{ '<stop>' if loop.last and m.role != 'user' else '</s>' }}"
        "{% endfor %}{{ '<s>' if add_generation_prompt }}",
        "<b> one</s>",
        " two<stop>",
    ),
    "a token spans the boundary": (
        EACH + "{{ m.role }}: {{ m.content | trim }}\n{% endfor %}"
        "{{ 'assistant: ' if add_generation_prompt }}",
        "<b> one\n",
        " two\n",
    ),
}
CHAT = [
    {"role": role, "content": content}
    for role, content in zip(
        ["user", "assistant"] * 2, ["one é?", "<b> one", "two?", " two"], strict=True
    )
]


def tokenizer_with(template):
    """Of bytes, but for one merge."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt"]
    bytewise = Tokenizer(BPE({piece: i for i, piece in enumerate(pieces)}, [("Ġ", "t")]))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<stop>"}
    return TokenizerWrapper(
        PreTrainedTokenizerFast(tokenizer_object=bytewise, chat_template=template, **special)
    )


def tokenized(rows, template, train_on, today=datetime(2020, 1, 2), has_offsets=True):
    tokenize = Tokenizing(tokenizer_with(template), train_on, 500, today)
    tokenize.has_offsets = has_offsets
    source = Source("rows", (("row", row) for row in rows), {})
    return Dataset.of(tokenize(formats.read(source, train_on != "all")), 500), tokenize.tokenizer


@pytest.mark.parametrize("has_offsets", [True, False])
@pytest.mark.parametrize(("template", "first", "last"), TEMPLATES.values(), ids=TEMPLATES)
def test_a_template_cannot_shift_what_counts(template, first, last, has_offsets):
    for train_on, expected in [("assistant", first + last), ("last", last), ("all", None)]:
        data, tokenizer = tokenized(
            [{"messages": CHAT}], template, train_on, has_offsets=has_offsets
        )
        whole = tokenizer.apply_chat_template(CHAT)
        assert data.tokens.tolist() == whole
        counted = tokenizer.decode(data.tokens[data.counted].tolist())
        assert counted == (expected or tokenizer.decode(whole[1:]))


def test_a_tool_call_counts_and_its_result_does_not():
    template = (
        EACH + TURN.replace("</s>", "{{ m.tool_calls | tojson if m.tool_calls }}</s>") + PROMPT
    )
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "add"}]}
    messages = [CHAT[0], call, {"role": "tool", "content": "3"}, CHAT[3]]
    data, tokenizer = tokenized([{"messages": messages}], template, "assistant")
    assert (
        tokenizer.decode(data.tokens[data.counted].tolist()) == '[{"name": "add"}]</s>\n two</s>\n'
    )


def test_a_text_ends_once_and_an_empty_one_is_dropped():
    data, tokenizer = tokenized([{"text": text} for text in ("ab", "", "ab</s>")], None, "all")
    assert (tokenizer.decode(data.tokens.tolist()), data.dropped) == ("ab</s>" * 2, 1)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "the model has no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "refuses the row: Roles must alternate"),
        (EACH + "{{ m.content if m.role == 'user' }}{% endfor %}", "does not know the role 'bot'"),
    ],
)
def test_a_chat_that_the_template_cannot_take_is_named(template, message):
    with pytest.raises(TrainingError, match=f"^row: .*{message}"):
        tokenized([{"messages": [CHAT[0], {"role": "bot", "content": "one"}]}], template, "all")


def test_a_templates_date_is_that_of_the_runs_start():
    data, tokenizer = tokenized([{"messages": CHAT}], "On {{ strftime_now('%Y-%m-%d') }}", "all")
    assert tokenizer.decode(data.tokens.tolist()) == "On 2020-01-02"


def test_a_token_takes_a_few_bytes(monkeypatch):
    monkeypatch.setattr("mlx_axpby.lm._data.tokenizing.BATCH_CHARACTERS", 4000)
    tokenized([{"text": "so that nothing is imported later"}], None, "all")
    tracemalloc.start()
    data, _ = tokenized(({"text": f"{i:0200}"} for i in range(3000)), None, "all")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * data.tokens.size == 8 * 3000 * 201
