import type { TestAPI } from "vitest";

/** Which tests may call a provider. The variable `ROLLBOOK_RECORD` gives the default, and is `none` if it is not set. */
export type RecordMode = "none" | "missing" | "extend" | "all";

/** An HTTP status from 400 to 599, a stream that breaks, or silence. */
export type Fault = number | "cut" | "stall";

/** Given to a test or a suite as `{ meta: { rollbook: options } }`. */
export interface Options {
  /** The fault that each of these requests gets in place of its answer. They are numbered from 1 as they arrive. */
  faults?: Record<number, Fault>;
  /** Regular expressions, in Rust's syntax, whose matches a replay ignores. */
  ignore?: string[];
  /** Regular expressions whose matches are replaced in the recording, beside the secrets that Rollbook finds. */
  redact?: string[];
  /** Lets a replayed test reach other machines, for its tools. */
  allowNetwork?: boolean;
  /** Another file for the recording, seen from the test's own. */
  recording?: string;
  /** The mode of this test, whatever `ROLLBOOK_RECORD` says. */
  record?: RecordMode;
}

/** Token counts, in the same terms for every vendor. */
export interface Tokens {
  /** The whole prompt, with what was read from the cache or written to it. */
  input: number;
  cachedInput: number;
  /** The whole answer, with its reasoning. */
  output: number;
  reasoningOutput: number;
  total: number;
}

/** A call that the model made to a tool. */
export interface Call {
  name: string;
  callId: string;
  /** The arguments, or null if they are no JSON object. `input` has them as they were written. */
  arguments: Record<string, unknown> | null;
  input: string;
  /** What the model was told of it, or null if no request carried that. */
  output: string | null;
  /** Such as `succeeded` or `failed`, in the words of `rollbook check`. */
  status: string;
  /** The number of the request whose answer made it, from 1. */
  request: number | null;
}

/** One prompt, and all the work on it. */
export interface Turn {
  prompt: string;
  answer: string | null;
  /** `completed`, `failed`, `interrupted` or `unfinished`. */
  outcome: string;
  requests: number;
  /** Null if the provider reported no usage. */
  tokens: Tokens | null;
}

export interface Rules {
  /** TOML files of rules. */
  files?: string[];
  /** Rules as TOML text. */
  rules?: string;
  /** Rules to leave out, and rules whose warnings are errors, as for `rollbook check`. */
  allow?: string[];
  deny?: string[];
}

/** The run of the current test, up to now. It is the same whether the test is replayed or recorded. */
export interface Rollbook {
  /** The test's recording, which need not exist yet. */
  readonly path: string;
  /** Whether requests may reach a provider. */
  readonly isLive: boolean;
  /** For a client that reads no variable. It ends in `/v1`, which the SDKs of Anthropic and Google add themselves. */
  readonly baseUrl: string;
  /** Every call to a tool, in order, with those of sub-agents. */
  calls(): Promise<Call[]>;
  /** Every turn, in order, without those of sub-agents. */
  turns(): Promise<Turn[]>;
  /** How many requests went to a model. Those that got a fault are not among them. */
  requests(): Promise<number>;
  /** The tokens of all requests. It rejects if some were not reported, so that no budget holds by default. */
  tokens(): Promise<Tokens>;
  /** Asserts the built-in rules, and those that are given. */
  check(rules?: Rules): Promise<void>;
}

/** vitest's `test`, whose requests to a model are answered from `recordings/FILE/TEST.rollbook.yaml`. */
export const test: TestAPI<{ rollbook: Rollbook }>;
export const it: typeof test;

declare module "vitest" {
  interface TaskMeta {
    rollbook?: Options;
  }
}
