"""A crash test's result as one page: a grid of points, each opening its trace."""

import os

from llmstub.crash.results import CrashResult, RunResult
from llmstub.log.files import Files
from llmstub.log.source import LocalSource
from llmstub.views import page
from llmstub.views.page_data import Json, Texts


def report(result: CrashResult, name: str) -> bytes:
    results = [*result.unharmed_runs, *result.points]
    texts = Texts()
    runs = [page.run_of(_log_of(run), None, texts) for run in results]
    cells = [_cell(run, index) for index, run in enumerate(results)]
    for point in result.not_reached:
        cells.append(
            {"call": point.call, "at": str(point), "run": None, "findings": [], "warnings": []}
        )
    grid = {"name": name, "cells": cells, "notes": result.notes, "error": result.error}
    return page.render(runs, texts, grid=grid).encode()


def _log_of(run: RunResult) -> LocalSource:
    return LocalSource(Files(os.path.dirname(run.requests_log), run.name))


def _cell(run: RunResult, index: int) -> Json:
    return {
        "call": run.point and run.point.call,
        "at": run.label,
        "run": index,
        "findings": [found["code"] for found in run.findings],
        "warnings": [found["code"] for found in run.warnings],
    }
