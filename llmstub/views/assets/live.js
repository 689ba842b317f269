// The page of a running server, which asks for what is new twice a second.
function drawStubs() {
  const names = [...new Set([...page.live.stubs, run.name])];
  const select = byId("stubs");
  replaceIfChanged(select, names.map((name) => new Option(name, name)));
  select.value = run.name;
  select.hidden = names.length < 2;
}

function tell(trouble) {
  byId("state").textContent = trouble ? "" : "● live";
  byId("notice").hidden = !trouble;
  if (byId("notice").textContent !== trouble) byId("notice").textContent = trouble;
}

function takeNews(news) {
  const hasChanged = news.run.turns.length || news.run.marks.length || String(news.run.gaps) !== String(run.gaps);
  const hasOtherStubs = String(news.live.stubs) !== String(page.live.stubs);
  page.live = news.live;
  page.texts = news.goesOn ? page.texts.concat(news.texts) : news.texts;
  if (!news.goesOn) openRun(news.run, "");
  else if (hasChanged) addToRun(news.run);
  if (hasOtherStubs) drawStubs();
  if (hasChanged && isPressed("follow")) showLatest();
}

function showLatest() {
  byId("calls").lastElementChild?.scrollIntoView({ block: "end" });
}

// Returns what is wrong, or an empty text.
async function poll(url, headers) {
  let answer;
  try {
    answer = await fetch(url, { headers, signal: AbortSignal.timeout(10000) });
  } catch {
    return "The server does not answer. The page shows the calls that came before that.";
  }
  const news = await answer.json().catch(() => null);
  if (!answer.ok || !news) return `The page is not up to date: ${news?.error ?? `status ${answer.status}`}`;
  takeNews(news);
  return "";
}

async function followServer() {
  const query = new URLSearchParams(location.search);
  // A token has no space, so that was a plus in the address.
  const token = query.get("token")?.replaceAll(" ", "+");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const base = location.pathname.replace(/\/?$/, "/");
  byId("follow").hidden = false;
  byId("stubs").onchange = ({ target }) => {
    query.set("stub", target.value);
    location.assign(`?${query}`);
  };
  // Going back may bring this page up again as it was left, with the other stub chosen.
  addEventListener("pageshow", drawStubs);
  drawStubs();
  for (;;) {
    tell(await poll(`${base}stubs/${run.name}/trace?seen=${page.live.seen}`, headers));
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}
