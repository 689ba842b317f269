// One call as a card.
const COLOURS = { added: "blue", lost: "red", duplicated: "red", changed: "amber" };

const badge = (text, colour) => el("span", `badge ${colour}`, visible(text));
const idOf = (id) => el("span", "id code dim", ...highlighted(id));

function row(label, colour, ...body) {
  return el("div", "row", el("div", `label ${colour}`, visible(label)), el("div", "", ...body));
}

function images(message) {
  return message.images.map((url) => Object.assign(el("img"), { src: page.texts[url], alt: "An image" }));
}

function messageRows(key, message) {
  const { role, mark } = message;
  const label = mark === "added" ? message.whose : `${mark} ${message.whose}`;
  const look = role === "tool" || role === "body" ? "code well" : "";
  const text = page.texts[message.text];
  const extras = [...images(message), ...message.ids.map(idOf)];
  if (!("was" in message)) return [row(label, COLOURS[mark], folded(key, text, look), ...extras)];
  const was = page.texts[message.was];
  return [
    row(label, "amber", differing(key, text, was, "ins", look), ...extras),
    row("was", "amber", differing(`${key} was`, was, text, "del", look)),
  ];
}

function callRows(key, call, label, colour) {
  const again = call.times > 1 && badge(`same call ×${call.times}`, "amber");
  const name = el("b", "code", ...highlighted(call.name));
  const args = folded(key, indentedIfLong(page.texts[call.args]), "code");
  const rows = [row(label, colour, name, " ", call.id && idOf(call.id), " ", again, args)];
  if (call.result) {
    const { isError } = call.result;
    const text = folded(`${key} result`, page.texts[call.result.text] || "(empty)", "code well");
    rows.push(row(isError ? "result (error)" : "result", isError ? "red" : "", text, ...images(call.result)));
  }
  return rows;
}

function answerRows(key, answer, prefix, colour) {
  const [reasoning, text] = [page.texts[answer.reasoning], page.texts[answer.text]];
  return [
    reasoning && row(`${prefix}reasoning`, colour, folded(`${key} reasoning`, reasoning, "thought")),
    text && row(`${prefix}reply`, colour, folded(`${key} reply`, text)),
    ...answer.calls.flatMap((call, at) => callRows(`${key} ${at}`, call, `${prefix}tool call`, colour)),
  ];
}

// A request holds only those items of a list that the call before it lacks.
function itemsOf(turns, turn, key) {
  const chain = [];
  for (let each = turn; each; ) {
    const [, items, shared] = each.request.members.find(([name]) => name === key);
    chain.push([items, shared]);
    each = shared ? turns.get(each.follows) : null;
  }
  return chain.reduceRight((before, [items, shared]) => before.slice(0, shared).concat(items), []);
}

function requestText(turns, turn, leftOut = []) {
  if (!turn.request.members) return page.texts[turn.request.text];
  const members = turn.request.members.filter(([key]) => !leftOut.includes(key)).map(([key, value]) => {
    const items = Array.isArray(value) && itemsOf(turns, turn, key).map((item) => page.texts[item]);
    return `${JSON.stringify(key)}:${items ? `[${items.join(",")}]` : page.texts[value]}`;
  });
  return indented(`{${members.join(",")}}`);
}

function copyButton(source) {
  const button = el("button", "", "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
    } catch {
      // A page that is not served securely has no clipboard object.
      getSelection().selectAllChildren(source);
      document.execCommand("copy");
    }
    button.textContent = "Copied";
  };
  return button;
}

// `fill` is called when it is first opened. A hit opens it, for as long as the search lasts.
function disclosure(key, classes, summary, isOpenAtFirst, isHit, fill) {
  const node = el("details", classes, summary);
  summary.dataset.key = key;
  const fillOnce = () => node.open && node.children.length === 1 && node.append(...fill().filter(Boolean));
  node.open = isHit || (view.opened.get(key) ?? isOpenAtFirst);
  fillOnce();
  node.ontoggle = () => {
    if (!isHit) view.opened.set(key, node.open);
    fillOnce();
  };
  return node;
}

const setupText = (run, turn) => requestText(run.turns, turn, turn.request.history);

// A search finds the tools and parameters where they first come or change, and not in every call.
function setupPanel(run, turn) {
  const isHit = turn.hasNewSetup && Boolean(view.wanted) && hasHit(setupText(run, turn));
  const summary = el("summary", "", "Tools and parameters");
  return disclosure(`${turn.call} setup`, "setup", summary, false, isHit, () => {
    const text = setupText(run, turn);
    return [isHit ? folded(`${turn.call} setup text`, text, "code well") : el("pre", "code well", visible(text))];
  });
}

function requestPanel(run, turn) {
  return disclosure(`${turn.call} request`, "request", el("summary", "", "Whole request"), false, false, () => {
    const body = el("pre", "code well", requestText(run.turns, turn));
    const headers = page.texts[turn.request.headers];
    return [
      el("p", "tools", el("span", "code", visible(turn.path)), turn.played && el("span", "dim", turn.played),
        copyButton(body), link(`#${run.prefix}call-${turn.call}`, "", "Link to this call")),
      body,
      headers && el("pre", "code dim", visible(indented(headers))),
    ];
  });
}

// What a crash test has found in a call is a finding, also if the call's own line has it as a warning.
function findingsOf(run, turn) {
  const found = run.findings.filter((mark) => mark.about === turn.call);
  const own = [
    ...turn.problems.map((finding) => ({ ...finding, kind: "problem", colour: "red" })),
    ...turn.warnings.map((finding) => ({ ...finding, kind: "warning", colour: "amber" })),
  ];
  return [
    ...found.map(({ code, words }) => ({ code, message: words, kind: "finding", colour: "red" })),
    ...own.filter(({ code }) => !found.some((mark) => mark.code === code)),
  ];
}

function badgesOf(run, turn) {
  return [...new Map([...turn.badges, ...findingsOf(run, turn).map(({ code, colour }) => [code, colour])])];
}

function heading(run, turn) {
  const facts = [
    turn.played,
    turn.usage && `${amount(turn.usage[0])} in, ${amount(turn.usage[1])} out`,
    turn.time && run.began && `+${(turn.time - run.began).toFixed(1)} s`,
    turn.at?.replace("T", " ").replace("Z", " UTC"),
  ];
  const isPathWorthShowing = turn.conversation === null || !turn.about;
  return el("summary", "",
    el("b", "", `Call ${turn.call}`),
    el("span", "dim", visible([turn.about, isPathWorthShowing && turn.path].filter(Boolean).join(" · "))),
    ...badgesOf(run, turn).map(([text, colour]) => badge(text, colour)),
    el("span", "dim end", facts.filter(Boolean).join(" · ")));
}

function card(run, turn) {
  const key = String(turn.call);
  const node = disclosure(key, "call", heading(run, turn), true, Boolean(view.wanted), () => [
    ...turn.messages.flatMap((message, at) => messageRows(`${key} message ${at}`, message)),
    ...turn.notes.map((note, at) => row("note", "amber", folded(`${key} note ${at}`, note))),
    turn.manner && row("step", "", folded(`${key} step`, turn.manner, "code")),
    turn.status && row("status", "red", folded(`${key} status`, turn.status, "code")),
    ...answerRows(`${key} got`, turn.got, "", "green"),
    page.texts[turn.error] && row("error", "red", folded(`${key} error`, page.texts[turn.error], "code well")),
    turn.ended && row("ended", "", el("div", "text", ...highlighted(turn.ended))),
    turn.unsent && el("div", "unsent", ...answerRows(`${key} unsent`, turn.unsent, "meant ", "")),
    ...findingsOf(run, turn).map(({ kind, colour, code, message }, at) =>
      row(kind, colour, folded(`${key} finding ${at}`, `${code}: ${message}`))),
    turn.request.members && setupPanel(run, turn),
    requestPanel(run, turn),
  ]);
  node.id = `call-${turn.call}`;
  node.classList.toggle("flagged", badgesOf(run, turn).length > 0);
  return node;
}

// All that a card shows, for the search.
function textsOf(run, turn) {
  const answers = [turn.got, turn.unsent].filter(Boolean);
  const calls = answers.flatMap((answer) => answer.calls);
  const messages = [...turn.messages, ...calls.map((call) => call.result).filter(Boolean)];
  const numbers = [
    ...answers.flatMap((answer) => [answer.reasoning, answer.text]),
    ...messages.flatMap((message) => [message.text, message.was]),
    turn.error,
  ];
  return [
    ...numbers.map((number) => page.texts[number]),
    ...calls.flatMap((call) => [call.name, call.id, indentedIfLong(page.texts[call.args])]),
    ...turn.messages.flatMap((message) => message.ids),
    ...findingsOf(run, turn).map(({ code, message }) => `${code}: ${message}`),
    ...turn.notes,
    turn.manner,
    turn.status,
    turn.ended,
    turn.hasNewSetup && turn.request.members && setupText(run, turn),
  ].filter(Boolean);
}
