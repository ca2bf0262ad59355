"""A topic's first messages as a file, on which a stream's recipe is resolved."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path

from pdtrain.core.errors import recipe_error
from pdtrain.core.host.clock import polling
from pdtrain.data.input.stream.kafka.settings import starts_at_latest
from pdtrain.data.input.stream.kafka.topic import Topic
from pdtrain.recipe.data import Data

_MOST_MESSAGES, _ENOUGH_MESSAGES = 10_000, 1_000
_GATHER_SECONDS = 5.0  # for more, once there are some
_POLL_SECONDS = 0.2


def write_sample(data: Data, folder: Path, say: Callable[[str], None] | None) -> str:
    """Return the file's path. With `say` it waits for the topic to have messages."""
    with contextlib.closing(Topic(data)) as topic:
        held, values = _await_messages(topic, say), list[bytes]()
        for partition, offsets in held.items():
            most = _MOST_MESSAGES // len(held) + 1
            wanted = offsets[-most:] if starts_at_latest(data) else offsets[:most]
            values += filter(None, topic.messages(partition, wanted)[0])
    path = folder / f"sample of {topic.url.rpartition('/')[2]}"
    path.write_bytes(b"".join(b" ".join(value.splitlines()) + b"\n" for value in values))
    return str(path)


def _await_messages(topic: Topic, say: Callable[[str], None] | None) -> dict[int, range]:
    gathered_at, has_said = math.inf, False
    for _ in polling(math.inf, _POLL_SECONDS):
        held = {partition: offsets for partition, offsets in topic.offsets().items() if offsets}
        if held:
            gathered_at = min(gathered_at, time.monotonic() + _GATHER_SECONDS * bool(say))
            if sum(map(len, held.values())) >= _ENOUGH_MESSAGES or time.monotonic() >= gathered_at:
                return held
        elif not say:
            break
        elif not has_said:
            has_said = True
            say(f"waiting for the first messages in {topic.url}")
    text = f"{topic.url} has no messages yet, or does not exist. `pdtrain launch` would wait"
    raise recipe_error("data.train", text)
