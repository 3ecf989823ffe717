from hvxdsl.cli import main

main(prog_name="hvx")
