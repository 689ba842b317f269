// The page of a running server. It comes empty, and asks for what is new twice a second.
const POLL_MILLISECONDS = 500;
const TOKEN = "llmstub token";

const asked = new URLSearchParams(location.search);

// This page's address, with one parameter set, or with null left out.
function addressWith(key, value) {
  const query = new URLSearchParams(asked);
  if (value === null) query.delete(key);
  else query.set(key, value);
  return `${location.pathname}?${query}`.replace(/\?$/, "");
}

function leftOutNote(turns) {
  const { calls, problems, listed } = page.live.whole;
  const [first, last] = [turns[0]?.call ?? calls, turns.at(-1)?.call ?? calls];
  const earlier = Math.max(0, first - page.live.span);
  return el("li", "dim",
    first > 0 && `The calls before ${first} are left out. `,
    last < calls - 1 && `Those after ${last} are left out. `,
    listed.length < problems && `Only the first ${amount(listed.length)} problems are listed. `,
    first > 0 && link(addressWith("from", earlier), "", "Earlier calls"), " ",
    last < calls - 1 && link(addressWith("from", last + 1), "", "Later calls"), " ",
    asked.has("from") && link(addressWith("from", null), "", "The latest calls"));
}

function drawStubs() {
  const names = [...new Set([...page.live.stubs, run.name])];
  const select = byId("stubs");
  replaceIfChanged(select, names.map((name) => new Option(name, name)));
  select.value = run.name;
  select.hidden = names.length < 2;
}

function tell(trouble) {
  let state = trouble || asked.has("from") ? "" : "● live";
  if (!page.live.isServed) state = "stopped";
  if (page.live.isCutOff) state = "stopped, or out of reach";
  byId("state").textContent = state;
  byId("state").className = state === "● live" ? "green" : "dim";
  byId("notice").hidden = !trouble || !byId("login").hidden;
  if (byId("notice").textContent !== trouble) byId("notice").textContent = trouble;
}

function takeNews(news) {
  const before = page.live;
  const isOther = (part) => JSON.stringify(news.live[part]) !== JSON.stringify(before[part]);
  const hasChanged = news.run.turns.length || news.run.marks.length || String(news.run.gaps) !== String(run?.gaps);
  page.live = news.live;
  page.texts = news.goesOn ? page.texts.concat(news.texts) : news.texts;
  byId("run").hidden = false;
  if (!news.goesOn) openRun(news.run, "", !isOther("epoch"));
  else if (hasChanged || isOther("whole") || before.isCutOff) addToRun(news.run);
  if (isOther("stubs")) drawStubs();
  if (!before.seen) route();
  if (hasChanged && isPressed("follow")) showLatest();
}

function showLatest() {
  byId("calls").lastElementChild?.scrollIntoView({ block: "end" });
}

function askForToken(why) {
  const wasHidden = byId("login").hidden;
  byId("login").hidden = !why;
  byId("why").textContent = why;
  if (why && wasHidden) byId("token").focus();
}

// Returns what is wrong, or an empty text.
async function poll(name) {
  const token = sessionStorage.getItem(TOKEN);
  const query = new URLSearchParams({ seen: page.live.seen ?? "" });
  if (asked.has("from")) query.set("from", asked.get("from"));
  const url = `${location.pathname.replace(/\/?$/, "/")}stubs/${encodeURIComponent(name)}/trace?${query}`;
  let answer;
  try {
    // A header cannot hold every character that can be typed.
    const headers = token ? { authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : {};
    answer = await fetch(url, { headers, signal: AbortSignal.timeout(run ? 10000 : 120000) });
  } catch {
    page.live.isCutOff = true;
    if (run) drawTotals([...run.turns.values()]);
    return "The server does not answer. The page shows the calls that came before that.";
  }
  const news = await answer.json().catch(() => null);
  askForToken(answer.status !== 401 ? "" : token ? "That token is wrong." : "This server needs a token.");
  if (!answer.ok || !news) return `The page is not up to date: ${news?.error ?? `status ${answer.status}`}`;
  takeNews(news);
  return "";
}

// The token lasts as long as the tab. It stays out of the address, and so out of every link.
function keepToken() {
  if (asked.has("token")) {
    // A token has no space, so that was a plus in the address.
    sessionStorage.setItem(TOKEN, asked.get("token").replaceAll(" ", "+"));
    history.replaceState(null, "", addressWith("token", null) + location.hash);
    asked.delete("token");
  }
  byId("login").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN, byId("token").value.trim());
    byId("token").value = "";
  };
}

async function followServer() {
  const name = asked.get("stub") || page.live.own;
  keepToken();
  byId("follow").hidden = asked.has("from");
  byId("stubs").onchange = ({ target }) => location.assign(`?${new URLSearchParams({ stub: target.value })}`);
  // Going back may bring this page up again as it was left, with the other stub chosen.
  addEventListener("pageshow", () => run && drawStubs());
  for (;;) {
    tell(await poll(name));
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}
