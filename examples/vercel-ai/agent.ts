// The Vercel AI SDK: an agent with two tools. It knows nothing of Rollbook.

import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const TOTALS = new Map([["A1", 30]]);

function totalOf(order: string): number {
  const total = TOTALS.get(order);
  if (total === undefined) throw new Error(`there is no order ${order}`);
  return total;
}

const tools = {
  find_order: tool({
    description: "Finds an order.",
    inputSchema: z.object({ order: z.string() }),
    execute: ({ order }) => ({ total: totalOf(order) }),
  }),
  refund: tool({
    description: "Pays money back.",
    inputSchema: z.object({ order: z.string(), amount: z.number() }),
    execute: ({ order, amount }) => ({ refunded: Math.min(amount, totalOf(order)) }),
  }),
};

export async function answer(question: string): Promise<string> {
  const { text } = await generateText({
    model: openai("gpt-4.1"),
    system: "You handle refunds for a small shop.",
    prompt: question,
    tools,
    stopWhen: stepCountIs(8),
  });
  return text;
}
