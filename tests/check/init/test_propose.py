import csv
import re
import tomllib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from pdtrain.check.init.propose import write_recipe
from pdtrain.check.recipe import check_recipe
from pdtrain.cli.commands.init import init
from pdtrain.core.errors import InputError
from pdtrain.recipe.load import load_recipe

RECIPES = Path(__file__).parents[3] / "recipes"


def table(path, label=lambda row: row % 2, names=("won", "request", "shop", "price")):
    with open(path, "w", newline="") as file:
        rows = ([label(row), f"r{row}", "abc"[row % 3], row / 8] for row in range(200))
        csv.writer(file).writerows([names, *rows])
    return str(path)


def checked(files, label, folder):
    write_recipe(list(map(str, files)), [label] if label else [], folder / "recipe.toml")
    return check_recipe(load_recipe(folder / "recipe.toml")).recipe


def test_a_kafka_topic_is_refused_with_the_recipe_to_write(tmp_path):
    with pytest.raises(InputError, match='train = "kafka://HOST:PORT/TOPIC"'):
        write_recipe(["kafka://localhost:1/clicks"], [], tmp_path / "recipe.toml")


def test_the_recipe_passes_the_check_and_leaves_out_a_unique_column(tmp_path):
    recipe = checked([table(tmp_path / "shop.csv")], "WON", tmp_path)
    data = recipe.data
    assert (data.label, data.dense, data.sparse, data.ignore) == (
        "won",
        ["price"],
        ["shop"],
        ["request"],
    )
    assert data.eval_fraction == 0.1 and recipe.train.epochs > 1
    assert tomllib.loads((tmp_path / "recipe.toml").read_text())["data"]["train"] == "shop.csv"


@pytest.mark.parametrize(
    ("label", "task", "positive"),
    [
        (lambda row: "yes" if row % 2 else "no", "binary", None),
        (lambda row: "stayed" if row % 5 else "left", "binary", "left"),
        (lambda row: row % 4, "multiclass", None),
        (lambda row: ["cat", "dog", "emu"][row % 3], "multiclass", None),
        (lambda row: row / 7, "regression", None),
    ],
)
def test_the_task_follows_from_the_labels(tmp_path, label, task, positive):
    recipe = checked([table(tmp_path / "shop.csv", label)], "won", tmp_path)
    assert (recipe.model.task, recipe.data.positive) == (task, positive)


def test_a_file_named_like_a_test_set_is_for_evaluation(tmp_path):
    train, test = table(tmp_path / "train.csv"), table(tmp_path / "test.csv")
    data = checked([test, train], "won", tmp_path).data
    assert (data.train, data.eval, data.eval_fraction) == ([train], [test], 0)


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (None, r"--label COLUMN\. These have two values: won \(0 or 1\)"),
        ("wno", 'did you mean "won"'),
        ("request", "too many for classes"),
    ],
)
def test_it_asks_for_a_label_rather_than_guess(tmp_path, label, message):
    with pytest.raises(InputError, match=message):
        checked([table(tmp_path / "shop.csv")], label, tmp_path)
    assert not (tmp_path / "recipe.toml").exists()


def test_it_never_overwrites_a_file(tmp_path):
    (tmp_path / "recipe.toml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        checked([table(tmp_path / "shop.csv")], "won", tmp_path)
    assert (tmp_path / "recipe.toml").read_text() == "mine"


def test_odd_names_stay_text_on_the_screen_and_in_the_recipe(tmp_path):
    names = ("label", "request", '[/bold] "x"\n[y]', "price[*]")
    app, output = typer.Typer(), tmp_path / "recipe.toml"
    app.command()(init)
    result = CliRunner().invoke(app, [table(tmp_path / "a[1].csv", names=names), "-o", str(output)])
    assert result.exit_code == 0, result.output
    assert "[/bold]" in result.stdout and "different in every row" in result.stdout
    data = check_recipe(load_recipe(output)).recipe.data
    assert (data.sparse, data.dense) == ([names[2]], [names[3]])


def test_on_flights_only_distance_is_dense(shared_data, tmp_path):
    recipe = checked([shared_data / "flights" / "train.csv.gz"], "late", tmp_path)
    assert (recipe.data.dense, len(recipe.data.sparse)) == (["distance"], 8)
    assert recipe.train.epochs > 3 and recipe.train.early_stopping.patience


def test_every_real_sample_gets_a_recipe_that_passes_the_check(shared_data, tmp_path):
    labels = {"movielens_sample.txt": "rating", "multislot_converted.txt": "c28"}
    files = sorted((shared_data / "formats").glob("[a-z]*/*"))
    recipes = {
        file.name: checked([file], labels.get(file.name), tmp_path / file.name) for file in files
    }
    assert recipes["0002.dat"].model.task == "regression"
    assert recipes["movielens_sample.txt"].data.lists == {"genres": "|"}
    assert recipes["dnn_sample_train.txt"].data.dense_width == 13


@pytest.mark.parametrize(
    ("name", "sample", "slots"),
    [
        ("criteo", "formats/csv/criteo_sample.txt", 26),
        ("avazu", "formats/csv/avazu_sample.txt", 24),
        ("csv", "flights/test.csv.gz", 8),
    ],
)
def test_a_shipped_recipe_fits_a_sample_of_its_data(shared_data, name, sample, slots):
    recipe = load_recipe(RECIPES / f"{name}.toml", [f"data.train={shared_data / sample}"])
    assert len(check_recipe(recipe).recipe.data.slots) == slots


def invoke(*arguments):
    app = typer.Typer()
    app.command()(init)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("values", "names"),
    [("12345", "12345"), ("1245", "12345"), ("012", "012"), (["10", "20", "50"], None)],
)
def test_numbered_classes_have_no_class_below_the_lowest(tmp_path, values, names):
    path = table(tmp_path / "shop.csv", lambda row: values[row % len(values)])
    assert checked([path], "won", tmp_path).data.class_names == list(names or values)


def test_a_regression_label_is_scaled(tmp_path):
    path = table(tmp_path / "shop.csv", lambda row: 5000.5 + row)
    assert checked([path], "won", tmp_path).data.label_scaling == pytest.approx((5100, 57.7), 0.01)


@pytest.mark.parametrize(("value", "transform"), [(0.5, None), (-4000, "log")])
def test_only_large_feature_values_are_shrunk(tmp_path, value, transform):
    rows = [f"{900 + row} |a x:0.5 |b y:{value if row == 150 else 1}\n" for row in range(200)]
    (tmp_path / "rows.vw").write_text("".join(rows))
    assert checked([tmp_path / "rows.vw"], None, tmp_path).data.value_transform == transform


def test_a_folder_is_parted_by_names_and_what_is_left_out_is_named(tmp_path):
    (folder := tmp_path / "data").mkdir()
    train, more, valid = (table(folder / f"{name}.csv") for name in ("train", "more", "valid"))
    table(folder / "final_test.csv")
    (folder / "test.csv").write_text("request,shop,price\nr1,a,0.5\n")
    (folder / "sample_submission.csv").write_text("request,won\nr1,0\n")
    result = invoke(folder, "--label", "won", "-o", tmp_path / "recipe.toml")
    data = load_recipe(tmp_path / "recipe.toml").data
    assert (data.train, data.eval) == ([more, train], valid)
    said = " ".join(result.output.split())
    assert 'test.csv: it has no "won"' in said and "submission.csv: it lacks columns" in said
    assert "final_test.csv, so that early stopping does not see it" in said


def test_a_folder_of_parts_stays_a_folder_and_a_partition_is_no_test_set(tmp_path):
    for group in ("test", "control"):
        (tmp_path / "data" / f"group={group}").mkdir(parents=True)
        table(tmp_path / "data" / f"group={group}" / "part-0.csv")
    checked([tmp_path / "data"], "won", tmp_path)
    data = tomllib.loads((tmp_path / "recipe.toml").read_text())["data"]
    assert data["train"] == "data" and "eval" not in data


def test_the_choices_yield_to_what_is_set(tmp_path):
    path, output = table(tmp_path / "shop.csv", lambda row: row % 5), tmp_path / "recipe.toml"
    settings = ["model.task=regression", 'data.ignore=["sh*"]', "data.eval_fraction=0"]
    settings += ["train.optimizer.lr=0.01", "cluster.trainers=1"]
    invoke(path, "--label", "won", "-o", output, *(f"--set={each}" for each in settings))
    recipe = check_recipe(load_recipe(output)).recipe
    assert (recipe.data.sparse, recipe.data.dense, recipe.model.kind) == ([], ["price"], "dnn")
    assert recipe.data.label_scaling and not recipe.train.early_stopping.patience
    assert (recipe.train.optimizer.lr, recipe.cluster.trainers) == (0.01, 1)


def test_a_recipe_with_problems_is_written_with_them_marked(tmp_path):
    path, output = table(tmp_path / "shop.csv"), tmp_path / "recipe.toml"
    with pytest.raises(InputError, match=r'(?s)did you mean "shop".*wrote .*recipe\.toml'):
        invoke(path, "--label", "won", "-o", output, "--set", "data.group=shoop")
    assert re.search(r"# PROBLEM: data\.group: .*\n(#.*\n)*group = ", output.read_text())
    assert check_recipe(load_recipe(output, ["data.group=shop"])).recipe.data.dense == ["price"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "shoop"], 'did you mean "shop"'),
        (["--set", "data.label=shop"], "--label already says that"),
        (["--set", "train.epoch=3"], 'did you mean "epochs"'),
    ],
)
def test_a_mistake_on_the_command_line_writes_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        invoke(table(tmp_path / "shop.csv"), "--label", "won", "-o", tmp_path / "r.toml", *options)
    assert not (tmp_path / "r.toml").exists()
