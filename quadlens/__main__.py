"""`python -m quadlens`."""

from quadlens.cli import main

main(prog_name="quadlens")
