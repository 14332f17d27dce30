"""`python -m rtsv`."""

from rtsv.cli.main import main

main()
