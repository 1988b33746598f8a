import pytest

from tfsynth.cli import main


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: ``cli("inspect", path) -> (status, out, err)``."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run
