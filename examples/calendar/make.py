"""Writes the chats beside this file: a request in plain English, and its calendar entry as JSON.

The rows are synthetic. Each is drawn from the lists below, with a fixed seed.
"""

import json
import random
from pathlib import Path

SIZES = {"train": 400, "valid": 20, "test": 20}
TITLES = [
    *("budget review", "dentist appointment", "design critique", "piano lesson", "job interview"),
    *("team lunch", "code review", "yoga class", "lease signing", "book club", "sales call"),
    *("car service", "sprint planning", "eye test", "choir rehearsal", "quarterly audit"),
]
PLACES = [
    *("the library", "room 204", "the main office", "the corner cafe", "the town hall"),
    *("the clinic", "studio B", "the warehouse", "the sports centre", "the north campus"),
]
GUESTS = [
    *("the landlord", "the accountant", "my sister", "the coach", "the sales team"),
    *("our lawyer", "the new intern", "the architect", "my manager", "the neighbours"),
]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
LENGTHS = {
    15: "a quarter of an hour",
    30: "half an hour",
    45: "45 minutes",
    60: "an hour",
    90: "an hour and a half",
    120: "two hours",
}
REQUESTS = [
    "Put the {title} in my calendar for {day} at {time}. It takes {length}.",
    "Can you block {length} on {day} for the {title}? It starts at {time}.",
    "I keep forgetting: the {title} is on {day}, at {time}, for {length}. Please add it.",
    "New entry, please. {day}, {time}: the {title}. Allow {length}.",
    "The {title} has moved to {time} on {day}, and should last about {length}. Book that for me.",
]
AT_PLACE = [" We meet at {}.", " It's at {}.", " The venue is {}."]
WITH_GUESTS = [" Invite {}.", " Please include {}.", " Send it to {} too."]


def chat(rng: random.Random) -> list[dict[str, str]]:
    title, day, minutes = rng.choice(TITLES), rng.choice(DAYS), rng.choice(list(LENGTHS))
    hour, minute = rng.randint(7, 20), rng.choice([0, 0, 15, 30, 45])
    place, guests = rng.choice([None, *PLACES]), rng.sample(GUESTS, rng.choice([0, 1, 1, 2]))
    clock = f"{(hour - 1) % 12 + 1}{f':{minute}' if minute else ''} {'am' if hour < 12 else 'pm'}"
    request = rng.choice(REQUESTS).format(title=title, day=day, time=clock, length=LENGTHS[minutes])
    request += rng.choice(AT_PLACE).format(place) if place else ""
    request += rng.choice(WITH_GUESTS).format(" and ".join(guests)) if guests else ""
    entry = {"title": title, "day": day, "start": f"{hour:02}:{minute:02}", "minutes": minutes}
    answer = json.dumps(entry | {"place": place, "guests": guests})
    return [{"role": "user", "content": request}, {"role": "assistant", "content": answer}]


def main() -> None:
    rng = random.Random(0)
    for name, size in SIZES.items():
        rows = [json.dumps({"messages": chat(rng)}) + "\n" for _ in range(size)]
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
