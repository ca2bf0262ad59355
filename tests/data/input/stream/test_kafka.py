import json

import pytest

from pdtrain.check.recipe import check_recipe
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import InputError, RecipeError
from pdtrain.data.input.stream.kafka import topic as topic_module
from pdtrain.data.input.stream.kafka.settings import client_settings
from pdtrain.data.input.stream.kafka.source import KafkaSource
from pdtrain.data.input.stream.kafka.topic import Topic
from pdtrain.data.input.stream.reader import EntryReader
from pdtrain.data.parse.scaling import Scaling
from pdtrain.job.directory import JobDir
from pdtrain.job.stream.log import StreamLog
from pdtrain.recipe.load import from_tree, to_toml, with_overrides
from pdtrain.serving.exported_model import exported_recipe
from tests.support.kafka import Broker

UNSCALED = Scaling((0.0,), (1.0,))
CSV = {"format": "csv", "columns": ["click", "n", "user"]}


def row(number):
    return json.dumps({"click": number % 2, "n": number, "user": f"u{number % 5}"})


def recipe_of(url, **data):
    data = {"train": url, "label": "click", "dense": ["n"], "dense_transform": "none", **data}
    return check_recipe(from_tree({"data": data, "train": {"lanes": 3}})).recipe


class Stream:
    def __init__(self, path, recipe):
        self.recipe, self.log, self.source = recipe, StreamLog(JobDir.at(path)), KafkaSource(recipe)

    def next_entry(self):
        self.source.look(self.log, 1.0)
        if entry := self.source.next_entry(self.log, self.log.end):
            self.log.append(entry)
        return entry

    def read(self, entry):
        """Return the `n` at each position of the entry's tasks, and its bad rows."""
        reader = EntryReader(self.recipe, UNSCALED, 0, entry, Topic(self.recipe.data))
        windows = [reader.read(task, None, None) for task in range(len(entry.tasks))]
        batches = [rows.take(at, at + 1) for rows in windows for at in range(len(rows))]
        numbers = [int(batch.dense[0, 0]) if len(batch) else None for batch in batches]
        return numbers, sorted(str(bad).partition(", ")[2] for n in batches for bad in n.bad)


def learnt(numbers):
    return sorted(each for each in numbers if each is not None)


def test_a_message_is_one_row_and_a_bad_one_is_named_by_its_offset(tmp_path):
    (broker := Broker()).send(map(row, range(40)))
    stream = Stream(tmp_path, recipe_of(broker.url))
    assert learnt(stream.read(stream.next_entry())[0]) == list(range(40))
    assert stream.next_entry() is None

    pretty, two = json.dumps(json.loads(row(41)), indent=1), f"{row(90)}\n{row(91)}"
    broker.send([row(40) + "\r\n", None, pretty, b"", '{"click": 1, "n', two, row(42)], 1)
    numbers, bad = stream.read(stream.next_entry())
    assert learnt(numbers) == [40, 41, 42]
    assert [text.split(": ")[0] for text in bad] == [f"partition 1, offset {n}" for n in (14, 15)]
    assert "the message has 2 rows" in bad[1]


def test_a_quote_that_is_left_open_does_not_run_into_the_next_message(tmp_path):
    (broker := Broker()).send(f"{n % 2},{n},u{n}" for n in range(40))
    stream = Stream(tmp_path, recipe_of(broker.url, **CSV))
    stream.next_entry()
    broker.send(['1,1,"open', "1,2,b", '0,3,"c, ""d"""', '0,4,"two\nlines"'] * 10, 0)
    numbers, bad = stream.read(stream.next_entry())
    assert (learnt(numbers), len(bad)) == ([2] * 10 + [3] * 10 + [4] * 10, 10)


def test_offsets_that_are_gone_fail_by_name_unless_gaps_are_allowed(tmp_path):
    (broker := Broker()).send(map(row, range(40)))
    stream = Stream(tmp_path, recipe_of(broker.url))
    before = stream.read(entry := stream.next_entry())[0]
    broker.overflow(2, row(99))
    with pytest.raises(RecipeError, match=r"data.allow_gaps: .*offsets \d to \d of partition 2"):
        stream.read(entry)
    with pytest.raises(RecipeError, match=r"offsets 10 to \d+ of partition 2 are gone"):
        stream.next_entry()

    stream = Stream(tmp_path, with_overrides(stream.recipe, ["data.allow_gaps=true"]))
    with WarningLog() as log:
        assert stream.read(entry)[0] == [None if n % 4 == 2 else n for n in before]
    assert {each.kind for each in log.warnings} == {"lost_messages"}
    entry = stream.next_entry()
    assert entry.after.lost_messages + entry.arrival.rows == 12
    assert entry.after.lost_messages and "partition 2 are gone" in stream.source.notices[0]


def test_a_new_job_can_start_at_the_latest_offsets(tmp_path):
    (broker := Broker()).send(map(row, range(40)))
    stream = Stream(tmp_path, recipe_of(broker.url, kafka={"auto.offset.reset": "latest"}))
    assert learnt(stream.read(stream.next_entry())[0]) == []
    broker.send([row(40)])
    assert learnt(stream.read(stream.next_entry())[0]) == [40]


def test_settings_reach_the_client_and_no_secret_is_stored(monkeypatch):
    (broker := Broker()).send(map(row, range(40)))
    settings = {"sasl": {"password": "${SECRET}"}, "fetch.max.bytes": 2_000_000}
    with pytest.raises(RecipeError, match=r"data.kafka.sasl.password: \$SECRET is not set"):
        recipe_of(broker.url, kafka=settings)
    monkeypatch.setenv("SECRET", "sesame")
    recipe = recipe_of(broker.url, kafka=settings)
    assert client_settings(recipe.data)["sasl.password"] == "sesame"
    assert "sesame" not in to_toml(recipe)
    assert "kafka" not in json.dumps(exported_recipe(recipe))
    for wrong, text in [
        ({"sasl.password": "sesame"}, "would store it"),
        ({"no.such.thing": 1}, "No such configuration property"),
        ({"enable.auto.commit": True}, "leave it out"),
    ]:
        with pytest.raises(RecipeError, match=text) as refusal:
            recipe_of(broker.url, kafka=wrong)
        assert "sesame" not in str(refusal.value)
    with pytest.raises(RecipeError, match="expected one kafka://HOST:PORT/TOPIC"):
        recipe_of(broker.url.replace("//", "//me:sesame@"))


def test_a_broker_that_is_gone_is_named(monkeypatch):
    monkeypatch.setattr(topic_module, "LIST_SECONDS", 0.3)
    url = Broker().url
    with pytest.raises(InputError, match=f"cannot read {url}: .*refused"):
        recipe_of(url)
