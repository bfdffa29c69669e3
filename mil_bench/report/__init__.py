"""Tables, statistics, figures and a page, from stored records alone."""

from mil_bench.report.build import write_report
from mil_bench.report.terminal import terminal_table

__all__ = ["terminal_table", "write_report"]
