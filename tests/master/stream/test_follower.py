"""The master's follower on real folders, a turn at a time and on a clock of the test's."""

import gzip
import os
import shutil
import time
from types import SimpleNamespace

import pytest

from pdtrain.check.stream import as_stream
from pdtrain.core.errors import InputError, RecipeError
from pdtrain.job.directory import JobDir
from pdtrain.job.recipe import write_recipe
from pdtrain.job.record import Record, write_record
from pdtrain.job.stream import rotation
from pdtrain.job.stream.log import begin_forked_log
from pdtrain.master.events import FollowLog
from pdtrain.master.stream import follower
from pdtrain.monitor.deletable import deletable_files
from pdtrain.prepare.learnt_files import whole_excerpt
from pdtrain.prepare.stream import check_logged_files
from pdtrain.recipe.load import from_tree, with_overrides
from pdtrain.storage.versioned_file import Superseded

TEXT = "click,user\n1,a\n0,b\n"


class Stream:
    def __init__(self, path, monkeypatch):
        self.folder, self.job, self.now = path / "in", JobDir.at(path / "job"), time.time()
        self.folder.mkdir()
        self.job.logs.mkdir(parents=True)
        write_record(self.job.record_file(), Record())
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now)
        monkeypatch.setattr(follower, "time", clock)
        self.reports, self.learnt, self.start = [], 0, 0

    def follow(self, **data):
        """Start a master."""
        data = {"train": [str(self.folder)], "follow": True, "format": "csv", **data}
        self.recipe = from_tree({"data": data})
        write_recipe(self.job, self.recipe)
        self.follower = follower.Follower(self.job, self.recipe, self.reports.append)
        return self.follower

    def write(self, *names, text=TEXT):
        for name in names:
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def after(self, seconds):
        """Return the names of the files in each entry that is logged in this time."""
        log, end = self.follower.log, self.follower.log.end
        for _ in range(seconds):
            self.now += 1
            self.follower.take_turn(FollowLog(0, self.learnt, self.start, self.recipe))
        entries = log.entries[end - log.start :]
        return [" ".join(os.path.relpath(n.path, self.folder) for n in e.stamps) for e in entries]

    @property
    def figures(self):
        return self.reports[-1].figures


@pytest.fixture
def stream(tmp_path, monkeypatch):
    return Stream(tmp_path, monkeypatch)


def test_files_are_logged_once_in_the_order_of_their_names_without_a_writers_leftovers(stream):
    stream.write("10.csv", "9.csv", "_SUCCESS", "11.csv.tmp", ".12.csv")
    stream.write("8.csv", text="")
    stream.follow()
    assert stream.after(2) == []
    assert (stream.reports[-1].unlogged.files, stream.figures.incomplete[-5:]) == (2, "8.csv")
    assert stream.after(5) == ["9.csv", "10.csv"]
    stream.follow()
    assert stream.after(5) == []


def test_a_file_that_is_open_for_writing_is_not_read_and_holds_later_ones_up_for_a_while(stream):
    stream.follow()
    with open(stream.folder / "1.csv", "w") as file:
        print(TEXT, file=file, end="", flush=True)
        stream.write("2.csv")
        assert stream.after(60) == []
        assert stream.after(20) == ["2.csv"]
    assert stream.after(1) == ["1.csv"]
    assert stream.figures.late_files == 1
    assert sum("came late" in text for each in stream.reports for text in each.notices) == 1


def test_a_file_that_grows_is_not_read_and_one_that_changes_afterwards_is_named(stream):
    stream.follow()
    for rows in range(5):
        stream.write("1.csv", text=TEXT + "1,c\n" * rows)
        assert stream.after(2) == []
    assert stream.after(1) == ["1.csv"]
    stream.write("1.csv")
    assert stream.after(5) == []
    [notice] = [text for each in stream.reports for text in each.notices]
    assert "1.csv changed after it was taken for complete" in notice


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(TEXT, 3), (gzip.compress(TEXT.encode()), 3), (TEXT[:-2], 11), (b"PAR1\0\0\0\0\0", 61)],
    ids=["whole", "packed", "without a line end", "without a footer"],
)
def test_a_file_that_looks_cut_short_has_to_rest_longer(stream, text, seconds):
    stream.write("1", text=text)
    stream.follow()
    assert (stream.after(seconds - 1), stream.after(2)) == ([], ["1"])


def test_a_done_file_closes_its_folder_with_all_below_it(stream):
    stream.write("h=1/a.csv", "h=1/deep/b.csv", "h=2/a.csv", "h=3/a.csv", "h=3/DONE")
    stream.follow(done_file="DONE")
    assert stream.after(4) == ["h=3/a.csv"]
    assert stream.figures.incomplete.endswith("h=1")
    stream.write("h=2/DONE", "h=1/DONE")
    assert stream.after(2) == ["h=1/a.csv h=1/deep/b.csv", "h=2/a.csv"]
    stream.write("h=2/b.csv")
    assert (stream.after(2), stream.after(1)) == ([], ["h=2/b.csv"])


def test_files_that_are_skipped_or_before_the_start_are_not_logged(stream):
    stream.write("1.csv", "2.csv", "3.csv", "4.log", "10.csv")
    stream.follow(start_after=str(stream.folder / "2.csv"), skip=[str(stream.folder / "*.log")])
    assert stream.after(4) == ["3.csv", "10.csv"]


def test_a_start_covers_a_folders_files_and_names_what_it_leaves_out(stream):
    stream.write(*(f"h={hour}/{name}" for hour in (0, 1, 10) for name in ("a.csv", "DONE")))
    stream.follow(start_after=str(stream.folder / "h=1"), done_file="DONE")
    assert stream.after(3) == ["h=10/a.csv"]
    stream.write("h=0/b.csv")
    assert stream.after(3) == []
    first, second = (text for each in stream.reports for text in each.notices)
    assert "h=1/a.csv" in first and second.endswith(f"leaves out {stream.folder}/h=0/b.csv")


def test_a_start_holds_only_within_its_own_folder(stream):
    stream.write(*(f"{region}/{n}.csv" for region in ("asia", "eu", "us") for n in (1, 2)))
    train = [str(stream.folder / region) for region in ("asia", "eu", "us")]
    stream.follow(train=train, start_after=[f"{train[1]}/1.csv", f"{train[2]}/2.csv"])
    assert stream.after(4) == ["asia/1.csv", "asia/2.csv", "eu/2.csv"]
    with pytest.raises(RecipeError, match="lies in none of the folders"):
        as_stream(with_overrides(stream.recipe, ["data.start_after=/elsewhere/1.csv"]))


def test_a_fork_goes_on_with_just_the_files_that_its_checkpoint_had_not_learnt(stream):
    stream.write("eu/1.csv", "us/1.csv", "us/README.txt")
    source = stream.follow()
    stream.after(4)
    stream.write("eu/2.csv", "eu/3.csv", "us/2.csv")
    stream.learnt = stream.start = 2
    assert stream.after(4) == ["eu/2.csv", "eu/3.csv", "us/2.csv"]
    full, delta = source.excerpt(3, 3, 1, None), source.excerpt(4, 5, 2, 1)
    assert (len(full.earlier), len(delta.earlier)) == (3 * 16, 16)
    chain = [SimpleNamespace(manifest=SimpleNamespace(stream=each)) for each in (delta, full)]
    chain[0].chain = chain

    shutil.rmtree(stream.job.task_log)
    begin_forked_log(stream.job, whole_excerpt(chain[0]))
    stream.write("eu/4.csv")
    stream.follow()
    assert stream.after(4) == ["eu/4.csv", "us/2.csv"]


def test_only_a_file_of_the_same_size_draws_the_advice_to_accept_it(stream):
    def check(*overrides):
        check_logged_files(stream.job, with_overrides(stream.recipe, overrides), None, "JOB")

    stream.write("1.csv", "2.csv")
    stream.follow()
    stream.after(4)
    stream.write("1.csv", text=TEXT + "1,c\n")
    os.utime(stream.folder / "2.csv", (1, 1))
    with pytest.raises(InputError, match=r"size differs.*1\.csv\"\]'`.*a new name") as refusal:
        check()
    assert "accept_touched" not in str(refusal.value)
    skip = f"data.skip={stream.folder}/1.csv"
    with pytest.raises(InputError, match=r"2\.csv changed.*data.accept_touched=true"):
        check(skip)
    check(skip, "data.accept_touched=true")


def test_a_trimmed_log_remembers_only_the_files_that_are_still_there(stream):
    stream.write(*(f"{number}.csv" for number in range(6)))
    log = stream.follow().log
    stream.after(3)
    stream.learnt, stream.start = 6, 4
    assert stream.after(2) == []
    assert sorted(os.listdir(stream.job.task_log)) == [
        *("000004.json", "000005.json", "before-000004.json")
    ]
    deletable = stream.figures.deletable
    assert (deletable.files, deletable.through) == (4, str(stream.folder / "3.csv"))
    assert deletable_files(stream.job) == [str(stream.folder / f"{n}.csv") for n in range(4)]

    away = stream.folder.rename(stream.folder.with_name("unmounted"))
    stream.after(1)
    stream.start = 5
    stream.after(1)
    away.rename(stream.folder)
    for path in deletable_files(stream.job)[:3]:
        os.remove(path)
    stream.write("2b.csv")
    assert stream.after(4) == ["2b.csv"]
    assert stream.figures.deletable.through is None
    stream.start = 7
    stream.after(1)
    assert (len(log.trimmed_files), log.kept_files) == (4, {})
    stream.follow()
    assert stream.after(4) == []


def test_a_long_backlog_is_logged_only_a_little_ahead_of_the_lanes(stream, monkeypatch):
    monkeypatch.setattr(follower.FileSource, "most_ahead", 2)
    stream.write(*"abcde")
    stream.follow()
    assert (stream.after(4), stream.reports[-1].unlogged.files) == (["a", "b"], 3)
    stream.learnt = 1
    assert (stream.after(1), len(stream.reports[-1].logged)) == (["c"], 2)


def test_two_masters_make_one_log_and_the_older_stops_once_it_is_replaced(stream):
    stream.write("1.csv", "2.csv")
    old, new = stream.follow(), stream.follow()
    stream.after(2)
    stream.follower = old
    assert stream.after(3) == ["1.csv", "2.csv"]
    stream.follower = new
    stream.after(3)
    assert (new.log.entries, new.log.end) == (old.log.entries, 2)

    (record := stream.job.record_file()).read()
    write_record(record, Record(term=1))
    stream.write("3.csv")
    with pytest.raises(Superseded):
        stream.after(4)
    assert not stream.job.task_entry(2).exists()


def test_tables_age_by_the_clock_and_a_long_stop_counts_as_one_day(stream):
    stream.write("1.csv")
    stream.follow(age_every="10s")
    assert stream.after(34) == ["1.csv", "", "", ""]
    stream.now += 1000
    stream.follow(age_every="10s")
    assert (stream.after(9), stream.figures.days) == ([""], 4)


def test_a_folder_that_cannot_be_listed_is_named_and_tried_again(stream):
    stream.follow()
    (stream.folder / "loop").symlink_to("loop")
    stream.after(1)
    assert ("loop" in stream.figures.fault, stream.reports[-1].looks) == (True, 0)
    shutil.rmtree(stream.folder)
    stream.write("1.csv")
    assert (stream.after(4), stream.figures.fault) == (["1.csv"], None)


def test_files_that_only_grow_are_rotated(stream):
    paths = stream.job.log("master"), stream.job.bad_rows, stream.job.metrics
    stream.follow()
    for _ in range(3):
        for path in paths:
            with open(path, "ab") as file:
                file.write(bytes(rotation.MOST_BYTES + 1))
        stream.after(5)
    sizes = {(path.stat().st_size, rotation.older_part(path).stat().st_size) for path in paths}
    assert sizes == {(0, rotation.MOST_BYTES + 1)}
