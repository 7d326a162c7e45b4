"""`snugnet boards`"""

import click


@click.command("boards")
@click.argument("name", required=False)
@click.option("--target-of", metavar="BOARD", help="Print the target of a board or a file, if any.")
def boards_command(name: str | None, target_of: str | None) -> None:
    """List the bundled boards, or print the file of one to start from."""
    from snugnet.boards import find_board, read_board
    from snugnet.boards.bundled import bundled_board, bundled_boards

    if target_of is not None:
        from snugnet.targets.registry import board_target

        if target := board_target(find_board(target_of)):
            click.echo(target)
        return

    if name is not None:
        click.echo(bundled_board(name).read_text(encoding="utf-8"), nl=False)
        return

    for own, path in bundled_boards().items():
        title = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        click.echo(f"{own:<14}{read_board(path).target:<15}{title}")
    click.echo("\nUse one with --board NAME, or start your own: snugnet boards NAME > board.toml")
