// A crash test: a row for each call, and in it a cell for each point.
function cellOf(cell) {
  const moment = visible(cell.at.replace(/^[^:]*:/, "").replace(/\+(?=(start|\d+):)/, " + "));
  if (cell.run === null) return el("div", "cell dim", el("b", "", moment), "not reached");
  const colour = cell.findings.length ? "red" : "green";
  const verdict = cell.findings.length ? `✗\u00a0${cell.findings.join(", ")}` : "✓ passed";
  return link(`#run-${cell.run}`, `cell ${colour}`, el("b", "", moment), el("span", "", verdict),
    cell.warnings.length > 0 && el("span", "amber", cell.warnings.join(", ")));
}

function rowTitle(call) {
  if (call === null) return "With no kill";
  return call < 0 ? "Before any call" : `Call ${call}`;
}

function drawGrid({ name, cells, notes, findings, error }) {
  const points = cells.filter((cell) => cell.call !== null);
  const failed = points.filter((cell) => cell.findings.length);
  const reached = points.filter((cell) => cell.run !== null);
  const totals = totalsOf([
    ["Points", points.length],
    ["Passed", reached.length - failed.length, "green"],
    ["Failed", failed.length, "red"],
    points.length > reached.length && ["Not reached", points.length - reached.length, "amber"],
  ]);
  const codes = [...new Set(failed.flatMap((cell) => cell.findings))].map((code) => {
    const having = failed.filter((cell) => cell.findings.includes(code));
    const first = link(`#run-${having[0].run}`, "", visible(having[0].at));
    return el("li", "red", el("b", "code", code), " ", el("span", "text", `at ${counted(having.length, "point")}, first at `), first);
  });
  const calls = [...new Set(cells.map((cell) => cell.call))].sort((a, b) => (a ?? -2) - (b ?? -2));
  byId("grid").replaceChildren(
    el("h1", "", el("span", "dim", "llmstub crashtest "), name),
    el("dl", "", ...totals),
    el("ul", "", error && el("li", "red", el("span", "text", visible(error))), ...codes,
      ...findings.map(({ code, message }) =>
        el("li", "red", el("b", "code", code), " ", el("span", "text", visible(message)))),
      ...notes.map((note) => el("li", "amber", el("span", "text", visible(note))))),
    ...calls.map((call) => el("section", "",
      el("h2", "", rowTitle(call)),
      el("div", "cells", ...cells.filter((cell) => cell.call === call).map(cellOf)))),
  );
}
