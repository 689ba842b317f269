// A tool loop through an npm client: node loop.mjs PACKAGE PATH True|False
import { openai } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";

const [client, path, streamed] = process.argv.slice(2);
const stream = streamed === "True";
const parameters = { type: "object", properties: { city: { type: "string" } } };
const weather = ({ city }) => `Sunny in ${city}`;
const history = [{ role: "user", content: "hello" }];

async function chat() {
  const { completions } = new OpenAI().chat;
  const request = { model: "gpt-4o", messages: history, tools: [{ type: "function", function: { name: "weather", parameters } }] };
  const done = await (stream ? completions.stream(request).finalChatCompletion() : completions.create(request));
  const { message } = done.choices[0];
  if (!message.tool_calls?.length) return message.content;
  history.push(message, ...message.tool_calls.map((call) => (
    { role: "tool", tool_call_id: call.id, content: weather(JSON.parse(call.function.arguments)) })));
  return chat();
}

async function responses() {
  const api = new OpenAI().responses;
  const request = { model: "gpt-5", input: history, tools: [{ type: "function", name: "weather", parameters, strict: false }] };
  const { output } = await (stream ? api.stream(request).finalResponse() : api.create(request));
  const calls = output.filter((item) => item.type === "function_call");
  if (!calls.length) return output[0].content[0].text;
  history.push(...output, ...calls.map((call) => (
    { type: "function_call_output", call_id: call.call_id, output: weather(JSON.parse(call.arguments)) })));
  return responses();
}

async function vercel() {
  const request = {
    model: path === "/responses" ? openai("gpt-5") : openai.chat("gpt-4o"),
    messages: history,
    tools: { weather: tool({ inputSchema: jsonSchema(parameters), execute: weather }) },
    stopWhen: stepCountIs(5),
    onError: ({ error }) => { console.error(error); process.exit(1); },
  };
  return (await (stream ? streamText : generateText)(request)).text;
}

console.log(await (client === "ai" ? vercel : path === "/responses" ? responses : chat)());
