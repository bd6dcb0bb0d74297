// An ordinary application on the Vercel AI SDK. Its arguments: a URL, an API, a mode, and a PNG.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, api, mode, image] = process.argv.slice(2);
const at = (path) => ({ baseURL: url + path, apiKey: "dummy" });
const model = {
  chat: createOpenAI(at("/v1")).chat("gpt-4o"),
  responses: createOpenAI(at("/v1")).responses("gpt-5"),
  messages: createAnthropic(at("/v1"))("claude-opus-5"),
  gemini: createGoogleGenerativeAI(at("/v1beta"))("gemini-3-pro-preview"),
}[api];
const rows = Array.from({ length: 3000 }, (_, n) => `row ${n}: nothing much to say`).join("\n");
const look = tool({
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => (city === "all" ? rows : "sunny"),
});

async function say(history, content) {
  const messages = [...history, { role: "user", content }];
  const call = { model, messages, system: "Be brief.", tools: { look }, stopWhen: stepCountIs(3) };
  const result = await (mode === "streamed" ? streamText : generateText)({ ...call, maxRetries: 0 });
  console.log(await result.text);
  return [...messages, ...(await result.response).messages];
}

const opening = await say([], "Weather?");
await say(opening, [
  { type: "text", text: "Which colour?" },
  { type: "image", image, mediaType: "image/png" },
]);
await say(await say(opening, "Find row 1234."), "Thanks.");
