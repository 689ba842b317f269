// An agent on AWS's SDK for JavaScript, which speaks HTTP/2: node aws_agent.mjs True|False
// It saves its history after each result, if it is given a work folder.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { BedrockRuntimeClient, ConverseCommand, ConverseStreamCommand } from "@aws-sdk/client-bedrock-runtime";

const client = new BedrockRuntimeClient();
const saved = process.env.LLMSTUB_WORKDIR && `${process.env.LLMSTUB_WORKDIR}/history.json`;
const messages = saved && existsSync(saved) ? JSON.parse(readFileSync(saved)) : [{ role: "user", content: [{ text: "hello" }] }];
const toolSpec = { name: "weather", inputSchema: { json: { type: "object" } } };
const request = { modelId: "us.amazon.nova-pro-v1:0", messages, toolConfig: { tools: [{ toolSpec }] } };

async function plain() {
  return (await client.send(new ConverseCommand(request))).output.message.content;
}

async function streamed() {
  const blocks = [];
  const { stream } = await client.send(new ConverseStreamCommand(request));
  for await (const { contentBlockStart: start, contentBlockDelta: piece } of stream) {
    if (start) blocks[start.contentBlockIndex] = { toolUse: { ...start.start.toolUse, input: "" } };
    if (piece?.delta.toolUse) blocks[piece.contentBlockIndex].toolUse.input += piece.delta.toolUse.input;
    if (piece?.delta.text) (blocks[piece.contentBlockIndex] ??= { text: "" }).text += piece.delta.text;
  }
  for (const block of blocks) if (block?.toolUse) block.toolUse.input = JSON.parse(block.toolUse.input);
  return blocks.filter(Boolean);
}

for (;;) {
  const content = await (process.argv[2] === "True" ? streamed() : plain());
  const calls = content.flatMap((block) => block.toolUse ?? []);
  if (!calls.length) {
    console.log(content.at(-1).text);
    break;
  }
  const results = calls.map(({ toolUseId, input }) => ({ toolResult: { toolUseId, content: [{ text: `Sunny in ${input.city}` }] } }));
  messages.push({ role: "assistant", content }, { role: "user", content: results });
  if (saved) {
    writeFileSync(`${saved}.new`, JSON.stringify(messages));
    renameSync(`${saved}.new`, saved);
  }
}
