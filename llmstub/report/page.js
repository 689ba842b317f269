// Everything from the log becomes a text node. Nothing here may set innerHTML.
"use strict";
const byId = (id) => document.getElementById(id);
const FOLD_CHARACTERS = 420, FOLD_LINES = 6, MOST_HIGHLIGHTS = 200;
const COLOURS = { lost: "red", duplicated: "red", changed: "amber" };
let data = JSON.parse(byId("data").textContent);
let wanted = null;
let cards = new Map();

function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children.filter(Boolean));
  return node;
}

const pressed = (id) => byId(id).getAttribute("aria-pressed") === "true";
const amount = (n) => (n < 10000 ? n.toLocaleString("en") : `${(n / 1000).toFixed(1)}k`);
const badge = (text, colour) => el("span", `badge ${colour}`, text);
const row = (label, colour, ...body) => el("div", "row", el("div", `label ${colour}`, label), el("div", "", ...body));

function highlighted(text) {
  if (!wanted) return [text];
  const parts = text.split(wanted), rest = parts.splice(2 * MOST_HIGHLIGHTS).join("");
  return [...parts.map((part, at) => (at % 2 ? el("mark", "", part) : part)), rest];
}

function folded(text, classes = "") {
  const start = text.slice(0, FOLD_CHARACTERS).split("\n").slice(0, FOLD_LINES).join("\n");
  const body = el("div", `text ${classes}`);
  if (text.length < start.length + 40) {
    body.append(...highlighted(text));
    return body;
  }
  const button = el("button", "more");
  const show = (whole) => {
    body.replaceChildren(...highlighted(whole ? text : `${start}…`), "\n", button);
    button.textContent = whole ? "Fold" : `Show all ${amount(text.length)} characters`;
    button.setAttribute("aria-expanded", whole);
    button.onclick = () => { show(!whole); button.focus(); };
  };
  show(pressed("unfold") || Boolean(wanted?.test(text)));
  return body;
}

// Long arguments are indented, but only if parsing them changes nothing.
function laidOut(text) {
  try {
    const value = JSON.parse(text);
    return text.length > 200 && JSON.stringify(value) === text ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}

function toolRows(tool) {
  const again = tool.times > 1 && badge(`same call ×${tool.times}`, "amber");
  const rows = [row("tool call", "green", el("b", "code", ...highlighted(tool.name)), " ", again, folded(laidOut(data.texts[tool.args]), "code"))];
  if ("result" in tool) rows.push(row("result", "", folded(data.texts[tool.result] || "(empty)", "code well")));
  return rows;
}

function messageRows(message) {
  const { role, mark } = message;
  const label = [mark !== "added" && mark, role, message.tool].filter(Boolean).join(" ");
  const calls = (message.tools ?? []).map((tool) => folded(`${tool.name} ${data.texts[tool.args]}`, "code"));
  const look = role === "tool" || role === "body" ? "code well" : "";
  const rows = [row(label, COLOURS[mark] ?? "blue", folded(data.texts[message.text], look), ...calls)];
  if ("was" in message) rows.push(row("was", "amber", folded(data.texts[message.was], "dim")));
  return rows;
}

const shownMessages = (turn) => turn.messages.filter((message) => !message.attached);
const findings = (turn) => [...turn.problems.map((f) => [f, "problem", "red"]), ...turn.warnings.map((f) => [f, "warning", "amber"])];
const manner = (turn) => turn.manner || (turn.status ? `status ${turn.status}` : "");
const ending = (turn) => data.ended[turn.call] ?? (turn.waits ? "not yet, or the stub was killed" : "");

function flags(turn) {
  const changes = Object.keys(COLOURS).filter((mark) => turn.diff?.[mark]);
  return [
    ...changes.map((mark) => [`${turn.diff[mark]} ${mark}`, COLOURS[mark]]),
    ...findings(turn).map(([finding, , colour]) => [finding.code, colour]),
    ...(turn.tools.some((tool) => tool.times > 1) ? [["repeated call", "amber"]] : []),
  ];
}

function card(turn, began) {
  const { diff, usage } = turn;
  const facts = [
    turn.at?.slice(11, 19),
    turn.time && began && `+${(turn.time - began).toFixed(1)} s`,
    usage && `${amount(usage[0])} in, ${amount(usage[1])} out`,
  ];
  const changes = diff && `${diff.kept} kept from call ${diff.from}, ${diff.added} added`;
  const summary = el("summary", "", el("b", "", `Call ${turn.call}`),
    el("span", "dim", turn.side ? `side call to ${turn.path}` : changes || turn.path),
    ...flags(turn).map((flag) => badge(...flag)),
    el("span", "dim end", facts.filter(Boolean).join(" · ")));
  const node = el("details", "call", summary, ...shownMessages(turn).flatMap(messageRows),
    ...turn.notes.map((note) => row("note", "amber", folded(note))),
    manner(turn) && row("step", "green", folded(manner(turn), "code")),
    data.texts[turn.reasoning] && row("reasoning", "green", folded(data.texts[turn.reasoning], "thought")),
    data.texts[turn.text] && row("reply", "green", folded(data.texts[turn.text])),
    ...turn.tools.flatMap(toolRows),
    ending(turn) && row("ended", "", ending(turn)),
    ...findings(turn).map(([finding, kind, colour]) => row(kind, colour, folded(`${finding.code}: ${finding.message}`))));
  node.id = `call-${turn.call}`;
  node.open = true;
  node.classList.toggle("flagged", flags(turn).length > 0);
  return node;
}

function isFound(turn) {
  const parts = [turn, ...shownMessages(turn)].flatMap((part) => [part, ...(part.tools ?? [])]);
  const texts = parts.flatMap((part) => [part.name, ...["text", "reasoning", "args", "result", "was"].map((key) => data.texts[part[key]])]);
  const told = findings(turn).map(([finding]) => `${finding.code}: ${finding.message}`);
  return [...texts, ...told, ...turn.notes, manner(turn), ending(turn), turn.path].some((text) => text && wanted.test(text));
}

function howItEnded(turn) {
  if (!turn) return "no call yet";
  if (turn.problems.length) return turn.problems[0].code;
  if (turn.waits && !data.ended[turn.call]?.startsWith("answered")) return data.ended[turn.call] ?? "waiting";
  return manner(turn) || (turn.tools.length ? `tool ${turn.tools[0].name}` : "reply");
}

function drawTotals() {
  const { turns } = data;
  const sum = (of) => amount(turns.reduce((total, turn) => total + of(turn), 0));
  const totals = [
    ["Model", [...new Set(turns.map((turn) => turn.model).filter(Boolean))].slice(0, 3).join(", ").slice(0, 120) || "none"],
    ["Calls", sum(() => 1)],
    ["Tool calls", sum((turn) => turn.tools.length)],
    ["Tokens in", sum((turn) => turn.usage?.[0] ?? 0)],
    ["Tokens out", sum((turn) => turn.usage?.[1] ?? 0)],
    ["Ended with", howItEnded(turns.findLast((turn) => !turn.side) ?? turns.at(-1))],
    ["Problems", sum((turn) => turn.problems.length), "red"],
    ["Warnings", sum((turn) => turn.warnings.length), "amber"],
    ...(data.missing ? [["Not logged", amount(data.missing), "red"]] : []),
  ];
  byId("totals").replaceChildren(...totals.map(([name, value, colour]) =>
    el("div", "", el("dt", "", name), el("dd", value === "0" ? "" : colour, value))));
  byId("name").textContent = data.name;
  document.title = `${data.name} · llmstub`;
}

// A card that has not changed is kept, so a live update leaves folds and focus as they were.
function draw() {
  drawTotals();
  const narrowed = wanted || pressed("flagged");
  const turns = data.turns.filter((turn) => (!wanted || isFound(turn)) && (!pressed("flagged") || flags(turn).length));
  const marks = narrowed ? [] : [...data.marks], drawn = new Map();
  const add = (facts, make) => {
    const key = JSON.stringify([data.version.split(".")[0], facts]);
    drawn.set(key, cards.get(key) ?? make());
  };
  const addMarksUpTo = (call) => {
    while (marks.length && marks[0][0] <= call) {
      const mark = marks.shift();
      add([drawn.size, mark], () => el("div", "divider", mark[1]));
    }
  };
  for (const turn of turns) {
    addMarksUpTo(turn.call);
    add([turn, ending(turn)], () => card(turn, data.turns[0].time));
  }
  addMarksUpTo(Infinity);
  const main = byId("calls"), kept = new Set(drawn.values());
  for (const node of [...main.children]) if (!kept.has(node)) node.remove();
  let next = main.firstElementChild;
  for (const node of kept) {
    if (node === next) next = next.nextElementSibling;
    else main.insertBefore(node, next);
  }
  cards = drawn;
  byId("found").textContent = narrowed ? `${turns.length} of ${data.turns.length} calls` : "";
}

function redraw() {
  cards = new Map();
  draw();
}

function move(by, selector = ".call") {
  const all = [...document.querySelectorAll(".call")];
  const at = all.indexOf(document.activeElement.closest(".call"));
  const ahead = by > 0 ? all.slice(at + 1) : all.slice(0, Math.max(at, 0)).reverse();
  const summary = ahead.find((node) => node.matches(selector))?.firstElementChild;
  summary?.focus({ preventScroll: true });
  summary?.scrollIntoView({ block: "start" });
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

for (const id of ["flagged", "unfold"]) {
  byId(id).onclick = () => { byId(id).setAttribute("aria-pressed", !pressed(id)); redraw(); };
}
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("search").oninput = ({ target: { value } }) => {
  wanted = value ? new RegExp(`(${value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i") : null;
  redraw();
};

const KEYS = {
  "/": () => byId("search").focus(),
  j: () => move(1),
  k: () => move(-1),
  n: () => move(1, ".flagged"),
  u: () => byId("unfold").click(),
  t: () => byId("theme").click(),
};
document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && event.target.id === "search") { event.preventDefault(); move(1); }
    if (event.key === "Escape") event.target.blur();
  } else if (KEYS[event.key] && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

async function follow() {
  const query = new URLSearchParams(location.search), select = byId("stubs");
  const headers = query.has("token") ? { authorization: `Bearer ${query.get("token")}` } : {};
  const base = location.pathname.replace(/\/?$/, "/");
  const drawStubs = () => {
    const names = [...new Set([...data.stubs, data.name])];
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === data.name)));
    select.hidden = names.length < 2;
  };
  select.onchange = () => { query.set("stub", select.value); location.search = query; };
  drawStubs();
  for (;;) {
    try {
      const answer = await fetch(`${base}stubs/${data.name}/trace?seen=${data.version}`, { headers });
      if (answer.status === 200) { data = await answer.json(); draw(); drawStubs(); }
      byId("state").textContent = answer.ok ? "● live" : `not updating (${answer.status})`;
    } catch {
      byId("state").textContent = "the server is gone";
    }
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => setTheme(dark.matches);
setTheme(dark.matches);
draw();
document.getElementById(location.hash.slice(1))?.scrollIntoView();
if (data.stubs) follow();
