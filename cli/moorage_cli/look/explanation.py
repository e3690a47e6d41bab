"""An explanation or a dry run, laid out for the terminal."""

import time
from collections.abc import Iterator

from rich.console import RenderableType

from moorage_api.quantity import human_quantity
from moorage_api.v1.query_pb2 import DryRunResponse, Explanation, Shortfall
from moorage_cli.look.tables import usage_rows
from moorage_cli.look.text import Cell, estimate, facts, literal, show, table

_HISTORY_LINES = 8


def show_explanation(answer: Explanation, now: float) -> None:
    queue = answer.queue_name or answer.queue
    where = f" in {queue}" if queue and answer.kind != "queue" else ""
    title = f"{_subject(answer)}{where}: {answer.state}"
    parts = [literal(title, "bold"), literal(answer.summary)]
    rows = list(_facts(answer, now))
    show(*parts, *[facts(rows)] * bool(rows))


def show_dry_run(answer: DryRunResponse, notes: list[str]) -> None:
    where = f" in {answer.queue}" if answer.queue else ""
    parts: list[RenderableType] = [literal(f"{answer.name}{where}: {answer.summary}", "bold")]
    if answer.placements:
        rows = [[each.pod_set, each.node, str(each.pods)] for each in answer.placements]
        parts.append(table(["POD SET", "NODE", "PODS"], rows, names=2))
    if answer.victims:
        rows = [
            [each.pod or each.application, each.queue, each.node or "-"] for each in answer.victims
        ]
        parts.append(table(["WOULD PREEMPT", "QUEUE", "NODE"], rows, names=3))
    more: list[tuple[str, Cell]] = [("Why", answer.waiting.summary), *_facts(answer.waiting, 0)]
    if more := [row for row in (*more, ("Assumed", notes)) if row[1]]:
        parts.append(facts(more))
    show(*parts)


def _subject(answer: Explanation) -> str:
    if answer.kind == "application" and answer.owner_kind:
        return f"{answer.owner_kind} {answer.owner}"
    return f"{answer.kind.title()} {answer.name}"


def _facts(answer: Explanation, now: float) -> Iterator[tuple[str, Cell]]:
    refusals = sorted(answer.nodes_by_reason.items(), key=lambda item: (-item[1], item[0]))
    rows: dict[str, Cell] = {
        "Application": answer.application if answer.kind == "pod" else "",
        "Workload": answer.name
        if answer.kind == "application" and answer.name != answer.owner
        else "",
        "Place in line": _place(answer),
        "Limit": [_shortfall(each) for each in answer.shortfalls],
        "Nodes": [f"{nodes} {reason}" for reason, nodes in refusals],
        "Preemption": answer.preemption,
        "Reservation": answer.reservation.summary,
        "Estimated start": _start(answer, now) if answer.HasField("estimated_start") else "",
        "To start it": [f"- {remedy}" for remedy in answer.remedies],
        "Resource-seconds": [": ".join(row) for row in usage_rows(answer.usage)],
        "History": [
            f"{time.strftime('%H:%M:%S', time.localtime(event.time))} {event.message}"
            for event in answer.history[-_HISTORY_LINES:]
        ],
    }
    return (row for row in rows.items() if row[1])


def _start(answer: Explanation, now: float) -> str:
    late = ": pods are running past their declared limits" * answer.estimated_start.overdue
    return estimate(answer.estimated_start, now) + late


def _place(answer: Explanation) -> str:
    if not answer.place_in_line:
        return ""
    place = f"{answer.place_in_line} of {answer.line_length} among the queue's applications"
    return place + f", and pod {answer.pods_ahead + 1} in its own" * (answer.kind == "pod")


def _shortfall(short: Shortfall) -> str:
    missing, used, limit, requested = (
        human_quantity(short.resource, short.exact.get(name) or getattr(short, name))
        for name in ("missing", "used", "limit", "requested")
    )
    flavor = f" of flavor {short.flavor}" if short.flavor else ""
    return (
        f"{short.queue} is {missing} {short.resource}{flavor} short: "
        f"{used} of {limit} used, {requested} asked for"
    )
