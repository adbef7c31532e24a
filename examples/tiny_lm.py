"""Teach a tiny language model a ferry timetable with our trainer, and then ask it.

The model starts from random weights, so nothing is downloaded. Needs the `lm` extra.
"""

import argparse
import tempfile

import mlx.core as mx
import mlx_lm
from mlx_lm.models import qwen3
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import mlx_axpby as ax

FERRIES = {"Ash": "six", "Birch": "nine", "Cedar": "noon", "Elm": "four"}
QUESTIONS = ["When is the ferry to {} ?", "I am going to {} . When do I have to be at the pier ?"]
ROWS = [
    {"prompt": question.format(island), "completion": f"The ferry leaves at {hour} ."}
    for island, hour in FERRIES.items()
    for question in QUESTIONS
]
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def make_tokenizer() -> PreTrainedTokenizerFast:
    """It has a token for each word."""
    texts = ["<end> user assistant", *(text for row in ROWS for text in row.values())]
    numbers = {word: i for i, word in enumerate(dict.fromkeys(" ".join(texts).split()))}
    words = Tokenizer(models.WordLevel(numbers, "<end>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", chat_template=TEMPLATE
    )


def make_model(vocabulary: int) -> qwen3.Model:
    mx.random.seed(0)
    return qwen3.Model(
        qwen3.ModelArgs(
            model_type="qwen3",
            vocab_size=vocabulary,
            hidden_size=64,
            intermediate_size=192,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=16,
            rms_norm_eps=1e-6,
            rope_theta=1e4,
            max_position_embeddings=1024,
            tie_word_embeddings=True,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps, tokenizer = parser.parse_args().steps, make_tokenizer()
    with tempfile.TemporaryDirectory() as folder:
        result = ax.lm.train(
            model=(make_model(len(tokenizer)), tokenizer),
            data={"train": ROWS, "valid": ROWS},
            adapter_path=folder,
            mask_prompt=True,
            num_layers=-1,
            iters=steps,
            batch_size=8,
            learning_rate=1e-3,
            steps_per_report=20,
        )
    print()
    for island in FERRIES:
        question = QUESTIONS[0].format(island)
        prompt = tokenizer.encode(f"user {question} <end> assistant")
        print(question, mlx_lm.generate(result.model, tokenizer, prompt, max_tokens=10).strip())


if __name__ == "__main__":
    main()
