// inbox_agent.py on node-postgres, with a table of its own for each run.
import pg from "pg";

const pool = new pg.Pool({ connectionString: process.env.STORE });
const table = process.env.LLMSTUB_RUN_ID;

async function get(key) {
  return (await pool.query(`select value from ${table} where key = $1`, [key])).rows[0]?.value;
}

async function put(values) {
  const client = await pool.connect();
  const upsert = `insert into ${table} values ($1, $2) on conflict (key) do update set value = $2`;
  await client.query("begin");
  for (const row of Object.entries(values)) await client.query(upsert, row);
  await client.query("commit");
  client.release();
}

await pool.query(`create table if not exists ${table} (key text primary key, value text)`);
const saved = await get("history");
const messages = saved ? JSON.parse(saved) : [{ role: "user", content: "Refund order 7." }];
if (!(await get("read"))) {
  if (process.argv[2] === "early") await put({ read: "yes" });
  messages.push({ role: "user", content: "Only half of it, please." });
  await put({ read: "yes", history: JSON.stringify(messages) });
}
if (messages.at(-1).role === "user") {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: "m", messages }),
  });
  const answer = (await response.json()).choices[0].message;
  await put({ history: JSON.stringify([...messages, answer]) });
}
await pool.end();
