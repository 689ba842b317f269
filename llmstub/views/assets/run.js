// One run: its totals and findings, the list of its calls, and moving about in that.
const MOST_FINDINGS_ON_TOP = 10;
const MOST_CALLS_IN_A_SEARCH = 100;
const TYPING_MILLISECONDS = 120;

let run = null;
let drawn = new Map();
let hit = -1;
let typing = null;

// `prefix` begins the address of each of its calls. What the reader has done lasts as long as the log.
function openRun(data, prefix, isSameLog = false) {
  run = { name: data.name, prefix, turns: new Map(), marks: [], gaps: [] };
  if (!isSameLog) {
    view.opened.clear();
    showAll();
  }
  drawn = new Map();
  addToRun(data);
}

function addToRun(data) {
  for (const turn of data.turns) run.turns.set(turn.call, turn);
  run.marks = run.marks.concat(data.marks);
  run.findings = run.marks.filter((mark) => mark.kind === "finding");
  run.verdict = run.marks.at(-1)?.kind === "verdict" ? run.marks.at(-1) : null;
  run.gaps = data.gaps;
  run.began = run.turns.values().next().value?.time;
  const turns = [...run.turns.values()];
  drawTotals(turns);
  drawFindings(turns);
  drawConversations(turns);
  drawCalls();
}

const isFinding = (mark) => "code" in mark;

// The live page of a long run has only some of its calls, and `whole` tells of all.
function drawTotals(turns) {
  const { verdict } = run;
  const whole = page.live?.whole;
  const sum = (of) => turns.reduce((total, turn) => total + of(turn), 0);
  const marked = (kind) => run.marks.filter((mark) => mark.kind === kind).length;
  const models = [...new Set(turns.map((turn) => turn.model).filter(Boolean))];
  const last = turns.findLast((turn) => turn.conversation) ?? turns.at(-1);
  const isUnknown = last?.isOpen && page.live?.isCutOff;
  const shown = whole ? ", as shown" : "";
  const problems = whole?.problems ?? sum((turn) => turn.problems.length);
  const warnings = whole?.warnings ?? sum((turn) => turn.warnings.length);
  const totals = [
    verdict && ["Verdict", verdict.ok ? "ok" : "failed", verdict.ok ? "green" : "red"],
    marked("finding") && ["Findings", marked("finding"), "red"],
    ["Model", models.slice(0, 3).join(", ").slice(0, 120) || "none"],
    ["Calls", whole?.calls ?? turns.length],
    [`Tool calls${shown}`, sum((turn) => turn.got.calls.length)],
    marked("effect") && [`Effects${shown}`, marked("effect")],
    [`Tokens in${shown}`, sum((turn) => turn.usage?.[0] ?? 0)],
    [`Tokens out${shown}`, sum((turn) => turn.usage?.[1] ?? 0)],
    !asked.has("from") && ["Ended with", isUnknown ? "lost, if the server was killed" : (last?.outcome ?? "no call yet")],
    !marked("finding") && ["Problems", Math.max(problems, verdict?.problems ?? 0), "red"],
    ["Warnings", warnings + marked("warning") + marked("route_unknown"), "amber"],
  ];
  byId("totals").replaceChildren(...totalsOf(totals));
  byId("name").textContent = run.name;
  document.title = `${run.name} · llmstub`;
}

function totalsOf(totals) {
  return totals.filter(Boolean).map(([name, value, colour]) => {
    const shown = typeof value === "number" ? amount(value) : visible(value);
    return el("div", "", el("dt", "", name), el("dd", value ? colour : "", shown));
  });
}

function firstHarm() {
  return run.marks.find((mark) => ["kill", "cancel", "overlap"].includes(mark.kind));
}

function linkToCall(call) {
  const href = run.turns.has(call) ? `#${run.prefix}call-${call}` : `${addressWith("from", call)}#call-${call}`;
  return link(href, "", `Go to call ${call}`);
}

// A crash test's findings come first, and one that is about no call leads to the harm.
function listedFindings(turns) {
  const item = (colour, code, message, way) =>
    el("li", colour, el("b", "code", code), " ", el("span", "text", visible(message)), " ", way);
  const toHarm = () => firstHarm() && link(`#${run.prefix}kill`, "", `Go to the ${firstHarm().kind}`);
  const found = run.marks.filter(isFinding);
  const problems = page.live?.whole?.listed ?? turns.flatMap(({ call, problems }) => problems.map((each) => ({ ...each, call })));
  return [
    ...found.map(({ kind, code, words, about }) =>
      item(kind === "finding" ? "red" : "amber", code, words, run.turns.has(about) ? linkToCall(about) : toHarm())),
    ...problems.filter((problem) => !found.some(({ code }) => code === problem.code))
      .map(({ code, message, call }) => item("red", code, message, linkToCall(call))),
  ];
}

function drawFindings(turns) {
  const { verdict } = run;
  const items = listedFindings(turns);
  const rest = items.splice(MOST_FINDINGS_ON_TOP);
  if (rest.length) {
    const summary = el("summary", "", `… and ${rest.length} more`);
    items.push(el("li", "red", disclosure("more", "", summary, false, false, () => [el("ul", "", ...rest)])));
  }
  if (verdict && !verdict.ok) {
    items.unshift(el("li", "red", el("b", "", visible(verdict.words)), el("div", "text", visible(verdict.error))));
  }
  if (page.live?.whole) items.push(leftOutNote(turns));
  replaceIfChanged(byId("findings"), [...run.gaps.map((gap) => el("li", "red", gap)), ...items]);
}

// Replacing them needlessly would take the focus, or close an open list.
function replaceIfChanged(parent, children) {
  const text = (nodes) => nodes.map((node) => node.textContent).join("\n");
  if (text([...parent.children]) !== text(children)) parent.replaceChildren(...children);
}

function drawConversations(turns) {
  const names = new Map();
  for (const { agent, conversation } of turns) {
    if (agent) names.set(`agent ${agent}`, `Agent ${agent}`);
    names.set(String(conversation), conversation ? `Conversation ${conversation}` : "Side calls");
  }
  const select = byId("conversations");
  const chosen = names.has(select.value) ? select.value : "";
  replaceIfChanged(select, [["", "All calls"], ...names].map(([value, name]) => new Option(name, value)));
  select.value = chosen;
  select.hidden = names.size < 2;
}

function isShown(turn) {
  const chosen = byId("conversations").value;
  if (chosen && ![String(turn.conversation), `agent ${turn.agent}`].includes(chosen)) return false;
  if (isPressed("flagged") && !badgesOf(run, turn).length) return false;
  return !view.wanted || textsOf(run, turn).some(hasHit);
}

function divider(mark) {
  const node = el("div", `divider ${mark.colour}`, folded(`mark ${run.marks.indexOf(mark)}`, mark.words));
  if (mark === firstHarm()) node.id = "kill";
  return node;
}

// The card of a call that has not changed is kept, and the focus is put back on one that has.
function drawCalls() {
  const matching = [...run.turns.values()].filter(isShown);
  const turns = view.wanted ? matching.slice(0, MOST_CALLS_IN_A_SEARCH) : matching;
  run.matches = matching.length;
  const marks = run.marks.filter((mark) => !isFinding(mark) && (!view.wanted || hasHit(mark.words)));
  const focused = document.activeElement.dataset?.key;
  const nodes = new Map();
  let next = 0;
  const addMarksUpTo = (call) => {
    for (; next < marks.length && marks[next].call <= call; next++) {
      nodes.set(marks[next], drawn.get(marks[next]) ?? divider(marks[next]));
    }
  };
  for (const turn of turns) {
    addMarksUpTo(turn.call);
    nodes.set(turn, drawn.get(turn) ?? card(run, turn));
  }
  addMarksUpTo(Infinity);
  drawn = nodes;
  arrange(byId("calls"), new Set(nodes.values()));
  if (focused && document.activeElement === document.body) {
    document.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
  }
  const isNarrowed = view.wanted || turns.length < run.turns.size;
  byId("found").textContent = isNarrowed ? `${run.matches} of ${counted(run.turns.size, "call")} shown here` : "";
}

function arrange(parent, nodes) {
  for (const node of [...parent.children]) if (!nodes.has(node)) node.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

// Moving about

const allCards = () => [...document.querySelectorAll(".call")];
const topOfView = () => document.querySelector("nav").getBoundingClientRect().bottom;

function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > topOfView() + 16 && top < innerHeight;
}

// The call that the reader is at: the one with the current hit or the focus, or else the top one.
function currentCard() {
  const marked = [document.querySelector("mark.current"), document.activeElement];
  const cards = marked.map((node) => node?.closest(".call")).filter(Boolean);
  return [...cards, ...allCards()].find(isInView);
}

// Every card is drawn anew, and the reader's call stays where it is on the screen.
function redraw() {
  const before = scrollY > 0 || hit >= 0 ? currentCard() : null;
  const top = before?.getBoundingClientRect().top;
  drawn = new Map();
  hit = -1;
  drawCalls();
  const after = before && byId(before.id);
  if (!after) return;
  scrollBy(0, after.getBoundingClientRect().top - top);
  if (!isInView(after)) after.scrollIntoView();
}

function moveToCall(by, selector = ".call") {
  const cards = allCards();
  const focused = document.activeElement.closest(".call");
  const isAtFocus = focused && isInView(focused);
  let at = cards.indexOf(isAtFocus ? focused : cards.find(isInView));
  // With no call chosen, the first step forwards is to the first one whose heading is in view.
  if (!isAtFocus && by > 0 && at >= 0 && isInView(cards[at].firstElementChild)) at--;
  const ahead = by > 0 ? cards.slice(at + 1) : cards.slice(0, Math.max(at, 0)).reverse();
  const summary = ahead.find((node) => node.matches(selector))?.firstElementChild;
  summary?.focus({ preventScroll: true });
  summary?.scrollIntoView({ block: "start" });
}

function moveToHit(by) {
  const hits = [...document.querySelectorAll("main mark")];
  if (!hits.length) return;
  hits[hit]?.classList.remove("current");
  hit = (Math.max(hit, by > 0 ? -1 : 0) + by + hits.length) % hits.length;
  hits[hit].classList.add("current");
  hits[hit].scrollIntoView({ block: "center" });
  const isCut = run.matches > MOST_CALLS_IN_A_SEARCH;
  const calls = `${isCut ? `the first ${MOST_CALLS_IN_A_SEARCH} of ` : ""}${counted(run.matches, "call")}`;
  const more = hits.length >= MOST_HITS_IN_A_TEXT ? " or more" : "";
  byId("found").textContent = `hit ${hit + 1} of ${hits.length}${more}, in ${calls}`;
}

// Each key waits a moment for the next, as a first letter is in every call.
function searchSoon() {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MILLISECONDS);
}

function search() {
  const text = byId("search").value;
  clearTimeout(typing);
  typing = null;
  view.wanted = text ? patternFor(text) : null;
  redraw();
  if (text) moveToHit(1);
}

function showAll() {
  clearTimeout(typing);
  byId("search").value = byId("conversations").value = "";
  byId("flagged").setAttribute("aria-pressed", false);
  [view.wanted, typing, hit] = [null, null, -1];
}

// `id` is that of a call or of the kill. What would hide it is switched off.
function goTo(id) {
  const call = Number(id.replace("call-", ""));
  if (call < page.live?.whole?.calls && !run.turns.has(call) && asked.get("from") !== String(call)) {
    location.replace(linkToCall(call).href);
    return;
  }
  if (!byId(id)) {
    showAll();
    redraw();
  }
  const node = byId(id);
  if (node?.matches(".call")) {
    node.open = true;
    node.firstElementChild.focus({ preventScroll: true });
  }
  node?.scrollIntoView();
}
