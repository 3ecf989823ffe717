from hvxdsl.cli import run

run()
