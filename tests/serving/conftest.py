import pytest
import typer
from typer.testing import CliRunner

from pdtrain.cli.commands import compare, publish, use_model
from tests.serving.replay import Replay, train_with_deltas
from tests.serving.saved import SEVERAL_EMBEDDINGS, train_and_save


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    return train_and_save(tmp_path_factory.mktemp("saved"), embeddings=SEVERAL_EMBEDDINGS)


@pytest.fixture(scope="session")
def run():
    """Run a serving command in this process. Its errors are raised."""
    app = typer.Typer()
    for command in (
        use_model.predict,
        use_model.evaluate,
        use_model.export,
        compare.compare,
        compare.jobs,
        publish.publish,
    ):
        app.command()(command)

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def job_with_deltas(tmp_path_factory):
    return train_with_deltas(tmp_path_factory.mktemp("deltas"))


@pytest.fixture
def replay(job_with_deltas, tmp_path):
    return Replay(job_with_deltas, tmp_path)
