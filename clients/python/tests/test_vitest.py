"""The vitest plugin, as its user meets it. NODE_TOOLS names a node_modules folder that has vitest and openai."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import HERE, KEY, Project

AGENT = """
    import OpenAI from "openai";

    const client = new OpenAI();
    const STOCK = { bolts: 120, nuts: Number(process.env.NUTS ?? 7) };

    export async function ask(question, own = client) {
      const messages = [{ role: "user", content: question }];
      for (;;) {
        const message = await own.chat.completions.stream({ model: "gpt-test", messages }).finalMessage();
        if (!message.tool_calls?.length) return message.content;
        const [call] = message.tool_calls;
        const content = String(STOCK[JSON.parse(call.function.arguments).item]);
        messages.push(message, { role: "tool", tool_call_id: call.id, content });
      }
    }
"""
TESTS = """
    import { test } from "rollbook/vitest";
    import OpenAI from "openai";
    import { describe, expect, test as plain } from "vitest";
    import { ask } from "./agent.js";

    describe("shop", () => {
      test("stock", async ({ rollbook }) => {
        const answer = await ask("How many bolts and nuts?").catch(() => "Swallowed.");
        if (process.env.NUTS) return;
        expect(answer).toBe("In stock: 120, 7.");
        expect((await rollbook.calls()).map((call) => call.arguments.item)).toEqual(["bolts", "nuts"]);
        expect((await rollbook.tokens()).total).toBe(171);
        expect((await rollbook.turns())[0].outcome).toBe("completed");
        await rollbook.check({ deny: ["warnings"] });
      });

      test.for(["bolts", "nuts"])("retries", { meta: { rollbook: { faults: { 1: 429 } } } }, async (item) => {
        const baseURL = process.env.OWN_URL;
        expect(await ask(item, new OpenAI({ baseURL, maxRetries: baseURL ? 0 : 1 }))).toMatch(process.env.EXPECTED ?? /stock/);
      });
    });

    plain("unmarked", async () => {
      expect(process.env.OPENAI_BASE_URL).toBe(process.env.UPSTREAM);
      if (process.env.UPSTREAM) expect(await ask("Hello.")).toBe("In stock: nothing.");
    });
"""


@pytest.fixture
def shop(project: Project) -> Project:
    modules = project.folder / "node_modules"
    shutil.copytree(HERE.parent.parent / "node", modules / "rollbook")
    for name in ("vitest", "openai"):
        (modules / name).symlink_to(Path(os.environ["NODE_TOOLS"], name))
    project.write("package.json", '{"type": "module"}')
    project.write("agent.js", AGENT)
    project.write("shop.test.js", TESTS)
    return project


def vitest(shop: Project, status: int = 0, is_set_up: bool = True, **variables: str) -> str:
    variables |= {"UPSTREAM": f"{shop.provider.url}/v1"} if is_set_up else {}
    return shop.run(["node", "node_modules/vitest/vitest.mjs", "run", "--testTimeout=0"], status, is_set_up, variables)


def test_a_test_is_recorded_replayed_and_fails_on_a_change(shop: Project) -> None:
    said = vitest(shop, status=1, is_set_up=False)
    assert "ROLLBOOK_RECORD=missing npx vitest run shop.test.js -t '^shop stock$'" in said
    assert "3 failed | 1 passed" in said

    vitest(shop, ROLLBOOK_RECORD="missing")
    assert shop.provider.keys == [KEY] * 8
    recordings = {path: path.read_text() for path in shop.folder.glob("recordings/shop.test/*")}
    assert sorted(path.name.removesuffix(".rollbook.yaml") for path in recordings) == [
        "shop.retries",
        "shop.retries (2)",
        "shop.stock",
    ]
    assert not any("keep:" in text for text in recordings.values())
    assert "4 passed" in vitest(shop, is_set_up=False)

    said = vitest(shop, status=1, NUTS="8", OWN_URL=f"{shop.provider.url}/v1")
    for part in [
        "3 failed",
        "messages[4].content",
        '"7"',
        '"8"',
        "ROLLBOOK_RECORD=extend",
        "it was refused 127.0.0.1:",
    ]:
        assert part in said
    assert len(shop.provider.keys) == 9, "only the unmarked test reached the provider"

    assert "was not written" in vitest(shop, status=1, ROLLBOOK_RECORD="all", EXPECTED="Sold out")
    assert {path: path.read_text() for path in recordings} == recordings

    shop.write("recordings/shop.test/old.rollbook.yaml", "")
    listed = shop.run(["node", "node_modules/rollbook/bin/rollbook-unused.js"], 1, False, {})
    assert listed == "recordings/shop.test/old.rollbook.yaml\n"


def test_children_are_offline_and_a_rejected_run_is_unfinished(shop: Project) -> None:
    shop.write(
        "shop.test.js",
        f"""
        import {{ test }} from "rollbook/vitest";
        import {{ execFile, execFileSync, execSync }} from "node:child_process";
        import {{ promisify }} from "node:util";
        import OpenAI from "openai";
        import {{ expect }} from "vitest";

        const python = "{sys.executable}";
        const direct = ["-c", "import plain_agent; plain_agent.ask('Hello.', '{shop.provider.url}/v1')"];
        const step = () => new OpenAI().chat.completions.create({{ model: "m", messages: [{{ role: "user", content: "nuts" }}] }});
        const outcome = async (rollbook) => (await rollbook.turns())[0].outcome;

        test("sync", () => void execFileSync(python, direct, {{ env: {{ ...process.env }} }}));
        test("shell", () => void execSync(`${{python}} -c "${{direct[1]}}"`));
        test("async", async () => void (await promisify(execFile)(python, direct)));
        test("stops", async ({{ rollbook }}) => {{
          await step();
          expect(await outcome(rollbook)).toBe("completed");
        }});
        test("dies", async ({{ rollbook }}) => {{
          await expect(step().then(() => Promise.reject(new Error("sold out")))).rejects.toThrow("sold out");
          await expect(async () => Promise.reject(new Error("other"))).rejects.toThrow("other");
          expect(await outcome(rollbook)).toBe("unfinished");
        }});
        """,
    )
    vitest(shop, ROLLBOOK_RECORD="missing")
    shop.provider.keys.clear()
    said = vitest(shop, status=1)
    assert "3 failed | 2 passed" in said and f"it was refused 127.0.0.1:{shop.provider.server_port}" in said
    assert shop.provider.keys == []
