"""The `pycudadrv` command. Each subcommand makes a report, for `--json`, and lines from that."""
