"""Run MIL Bench from a checkout. An installed copy offers the same command as `mil-bench`."""

from mil_bench.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
