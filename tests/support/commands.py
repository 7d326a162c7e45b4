"""Run the `snugnet` command in this process."""

from click.testing import CliRunner

from snugnet.cli import main


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, color=True)


def snapshot(folder):
    """Every file under a folder, hidden ones too, with its bytes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
