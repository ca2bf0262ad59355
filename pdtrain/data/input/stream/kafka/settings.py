"""A topic's URL and its client's settings, as a recipe gives them."""

import os
import re
from collections.abc import Iterator

from pdtrain.core.errors import Problem, recipe_error
from pdtrain.data.io.paths import as_list
from pdtrain.recipe.data import KAFKA, Data

_URL = re.compile(KAFKA + r"(?P<brokers>[^/@\s]+)/(?P<topic>[\w.-]+)/?", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|(oauthbearer|jaas)\.config")
_START = "auto.offset.reset"
_DEFAULTS = {
    "group.id": "pdtrain",  # the client demands one, though it never joins the group
    "client.id": "pdtrain",
    # Each range is fetched by itself, so what is fetched beyond its end is thrown away.
    "fetch.wait.max.ms": 10,
    "queued.max.messages.kbytes": 4096,
    "fetch.queue.backoff.ms": 1,
}
# The log and the checkpoints hold the offsets, and one that is gone must be noticed.
_FIXED = {"enable.auto.commit": False, "enable.partition.eof": True, _START: "error"}


def brokers_and_topic(data: Data) -> tuple[str, str]:
    url = _URL.fullmatch(as_list(data.train)[0])
    assert url is not None
    return url["brokers"], url["topic"]


def starts_at_latest(data: Data) -> bool:
    return (data.kafka or {}).get(_START) == "latest"


def client_settings(data: Data) -> dict[str, object]:
    """Return them with this process's environment variables in place. Never store or show them."""

    def expanded(key: str, value: object) -> object:
        names = _VARIABLE.findall(value) if isinstance(value, str) else []
        if unset := [name for name in names if name not in os.environ]:
            text = f"${unset[0]} is not set; export it wherever the master and the trainers run"
            raise recipe_error(f"data.kafka.{key}", text)
        return _VARIABLE.sub(lambda name: os.environ[name[1]], str(value)) if names else value

    given = {key: expanded(key, value) for key, value in (data.kafka or {}).items()}
    return {"bootstrap.servers": brokers_and_topic(data)[0], **_DEFAULTS, **given, **_FIXED}


def kafka_problems(data: Data) -> Iterator[Problem]:
    paths, settings = as_list(data.train), data.kafka or {}
    if len(paths) > 1 or not _URL.fullmatch(paths[0]):
        text = "expected one kafka://HOST:PORT/TOPIC, with any name and password in data.kafka"
        yield Problem("data.train", text)
    if data.format == "parquet":
        yield Problem("data.format", 'a message is one row of text, such as "jsonl" or "csv"')
    if data.header:
        yield Problem("data.header", "messages have none; name the columns in data.columns")
    for key in ("done_file", "start_after", "skip", "skip_learnt", "encoding"):
        if getattr(data, key):
            yield Problem(f"data.{key}", "it is for files, and not for Kafka")
    for key, value in settings.items():
        if _SECRET.search(key) and not _VARIABLE.search(str(value)):
            text = 'the job and its checkpoints would store it; write "${NAME}", and export NAME'
            yield Problem(f"data.kafka.{key}", text)
        elif key == _START and value not in ("earliest", "latest"):
            text = 'expected "earliest" or "latest", which is where a new job starts'
            yield Problem(f"data.kafka.{key}", text)
        elif key != _START and _FIXED.get(key, value) != value:
            yield Problem(f"data.kafka.{key}", "pdtrain sets this itself; leave it out")
