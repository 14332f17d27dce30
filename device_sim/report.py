"""Text output of the metrics of a simulated run and of the latency benchmark."""

from typing import Any

from rtsv.cli import output
from rtsv.errors import escape_unprintable

# Metric key -> (label, format string). A row is printed only if the run's metrics contain its key.
_ROW_FORMATS = {
    "peak_arena_bytes": ("peak arena", "{peak_arena_bytes:,} of {budget_bytes:,} bytes"),
    "python_resident_bytes": ("Python's own memory", "{python_resident_bytes:,} bytes resident, outside the budget"),
    "flash_bytes": ("flash", "{flash_bytes:,} bytes"),
    "ram_bytes": ("RAM", "{ram_bytes:,} bytes, of which {stack_bytes:,} are stack"),
    "mean_hop_instructions": (
        "instructions",
        "{instructions_per_second:,} a second of audio; {mean_hop_instructions:,} a hop, "
        "and {worst_hop_instructions:,} at worst",
    ),
    "clock_mhz": (
        "assumed",
        "{clock_mhz:g} MHz and {cycles_per_instruction:g} cycles an instruction; instructions are not cycles",
    ),
    "estimated_cpu_load": ("CPU load", "{estimated_cpu_load:.1%} (estimate)"),
    "missed_deadlines": ("missed deadlines", "{missed_deadlines} of {hops} hops{estimate}"),
    "dropped_hops": ("dropped hops", "{dropped_hops}, with at most {longest_queue} queued{estimate}"),
}


def print_run_metrics(metrics: dict[str, Any]) -> None:
    estimate_suffix = "" if metrics.get("clock") == "real" else " (estimate)"
    output.print_table(
        [
            [label, format_string.format(**metrics, estimate=estimate_suffix)]
            for key, (label, format_string) in _ROW_FORMATS.items()
            if key in metrics
        ]
    )
    if stages := metrics.get("stages"):
        rows = [[name, f"{counts['mean']:9,}", f"{counts['worst']:9,}"] for name, counts in stages.items()]
        output.print_line("")
        output.print_table([["instructions a hop", "     mean", "    worst"], *rows])


def print_benchmark_metrics(metrics: dict[str, Any]) -> None:
    summaries = {
        **metrics["stages"],
        "capture to result": metrics["latency"],
        "bare ZeroMQ chain": metrics["bare_latency"],
    }
    output.print_line(
        f"\n{escape_unprintable(metrics['model'])} over {metrics['transport']}, "
        f"{metrics['hops']} hops at their real pace"
    )
    header = ["µs", "      p50", "      p99", "      max", "missed deadlines"]
    rows = [
        [
            name,
            *(f"{summary[key]:9.1f}" for key in ("p50_us", "p99_us", "max_us")),
            str(summary.get("missed_deadlines", "")),
        ]
        for name, summary in summaries.items()
    ]
    output.print_table([header, *rows])
    accept_text = "not within this run" if metrics["seconds_to_accept"] is None else f"{metrics['seconds_to_accept']} s"
    output.print_line(
        "median {median_ratio}x the bare chain's; algorithmic delay {algorithmic_delay_ms} ms; "
        "time to accept {accept}\n"
        "arena {arena_bytes:,} bytes, Python {python_resident_bytes:,} bytes resident; "
        "one core carries {streams_per_core:,} streams".format(**metrics, accept=accept_text)
    )
