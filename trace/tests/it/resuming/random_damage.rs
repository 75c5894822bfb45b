//! Sessions that the real agents wrote, damaged at random.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use rollbook_trace::Trace;
use serde_json::{Value, json};

use super::{repaired, said};
use crate::support::seeded;

const SCENARIOS: [&str; 5] = ["tools", "two-turns", "parallel", "retry", "compact-between-turns"];
const KINDS: usize = 12;
/// What stands for a lone surrogate, and for a line that is no JSON, until the records are written.
const HALF: &str = "HALF_A_CHARACTER";
const GARBAGE: &str = "GARBAGE";

fn fixture(agent: &str, scenario: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/agents").join(agent).join(scenario);
    let mut files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().is_some_and(|it| it == "jsonl")).unwrap()
}

struct Records(Vec<Value>);

impl Records {
    /// Each object whose `key` is one of `values`, as its record's index and a pointer into that record.
    fn having(&self, key: &str, values: &[&str]) -> Vec<(usize, String)> {
        let mut found = Vec::new();
        for (index, record) in self.0.iter().enumerate().filter(|(_, it)| it["type"] != "api-request-blob") {
            let count = record["message"]["content"].as_array().map_or(0, Vec::len);
            let blocks = (0..count).map(|block| format!("/message/content/{block}"));
            let pointers = blocks.chain(["/message".into(), "/payload".into()]);
            let is_it = |pointer: &String| {
                record.pointer(pointer).is_some_and(|it| values.iter().any(|value| it[key] == *value))
            };
            found.extend(pointers.filter(is_it).map(|pointer| (index, pointer)));
        }
        found
    }

    fn calls(&self) -> Vec<(usize, String)> {
        self.having("type", &["tool_use", "toolCall", "function_call", "custom_tool_call"])
    }

    fn results(&self) -> Vec<(usize, String)> {
        let mut results = self.having("type", &["tool_result", "function_call_output", "custom_tool_call_output"]);
        results.extend(self.having("role", &["toolResult"]));
        results
    }

    fn at(&mut self, (record, pointer): &(usize, String)) -> &mut Value {
        self.0[*record].pointer_mut(pointer).unwrap()
    }

    fn id_of(&mut self, call: &(usize, String)) -> String {
        let call = self.at(call);
        call.get("call_id").unwrap_or(&call["id"]).to_string()
    }

    fn links(&self, record: usize) -> Option<(&'static str, &'static str)> {
        [("uuid", "parentUuid"), ("id", "parentId")]
            .into_iter()
            .find(|(_, parent)| self.0[record].get(parent).is_some())
    }

    fn reparent(&mut self, key: &str, old: &Value, new: &Value) {
        self.0.iter_mut().filter(|record| record[key] == *old).for_each(|record| record[key] = new.clone());
    }

    fn insert_after(&mut self, record: usize, mut new: Value) {
        if let Some((id, parent)) = self.links(record) {
            let old = self.0[record][id].clone();
            (new[id], new[parent]) =
                (json!(format!("added-{}-{record}-{}", self.0.len(), old.as_str().unwrap())), old.clone());
            self.reparent(parent, &old, &new[id]);
        }
        self.0.insert(record + 1, new);
    }

    fn remove(&mut self, (record, pointer): (usize, String)) {
        if let Some(block) = pointer.strip_prefix("/message/content/") {
            let content = self.0[record]["message"]["content"].as_array_mut().unwrap();
            content.remove(block.parse().unwrap());
            if !content.is_empty() {
                return;
            }
        }
        let links = self.links(record);
        let gone = self.0.remove(record);
        links.into_iter().for_each(|(id, parent)| self.reparent(parent, &gone[id], &gone[parent]));
    }

    fn rename(&mut self, old: &str, new: &str) {
        self.0 = serde_json::from_str(&json!(self.0).to_string().replace(old, new)).unwrap();
    }

    fn damage(&mut self, kind: usize, choice: usize) -> Option<()> {
        let pick = |among: Vec<(usize, String)>| among.get(choice % among.len().max(1)).cloned();
        let call = pick(self.calls());
        let result = pick(self.results());
        let text = pick(self.having("type", &["text"]));
        match kind {
            0 => self.insert_after(result.clone()?.0, self.0[result?.0].clone()),
            1 => self.remove(result?),
            2 => self.remove(call?),
            3 => {
                let ids = [call?, self.calls().pop()?].map(|call| self.id_of(&call));
                self.rename(&ids[0], &ids[1]);
            }
            4 => {
                let id = self.id_of(&call?);
                self.rename(&id, &format!(r#""functions.shell:{}{choice}""#, "0".repeat(64)));
            }
            5 => self.0[text?.0]["message"]["content"].as_array_mut()?.push(json!({"type": "text", "text": ""})),
            6 => {
                let reasoning = self.at(&pick(self.having("type", &["thinking", "reasoning"]))?).as_object_mut()?;
                reasoning
                    .retain(|key, _| !["signature", "thinkingSignature", "encrypted_content"].contains(&key.as_str()));
            }
            7 => {
                let block = self.at(&text?);
                block["text"] = format!("{}{HALF}", block["text"].as_str()?).into();
            }
            8 => self.at(&call?)["name"] = "run it!".into(),
            9 => {
                let record = text.or(call)?.0;
                let (_, parent) = self.links(record)?;
                self.0[record][parent] = "lost".into();
            }
            10 => self.0[result?.0] = json!({GARBAGE: true}),
            _ => {
                let piece = self.at(&result?);
                let (key, image) = match () {
                    () if piece.get("output").is_some() => {
                        ("output", json!({"type": "input_image", "image_url": "data:image/png;base64,"}))
                    }
                    () if piece.get("role").is_some() => {
                        ("content", json!({"type": "image", "mimeType": "image/png", "data": "AAAA"}))
                    }
                    () => (
                        "content",
                        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "R0lGODlh"}}),
                    ),
                };
                piece[key] = json!([image]);
            }
        }
        Some(())
    }

    fn text(&self) -> String {
        let line =
            |record: &Value| if record.get(GARBAGE).is_some() { "{\"cut\n".into() } else { format!("{record}\n") };
        self.0.iter().map(line).collect::<String>().replace(HALF, r"\ud83d")
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_session_that_is_damaged_at_random_is_repaired_once_and_keeps_every_prompt_and_answer(
        agent in prop::sample::select(vec!["claude-code", "codex", "pi"]),
        scenario in prop::sample::select(SCENARIOS.to_vec()),
        damages in prop::collection::vec((0..KINDS, 0..12_usize), 1..5),
    ) {
        let healthy = fixture(agent, scenario);
        let lines = std::fs::read_to_string(&healthy).unwrap();
        let mut records = Records(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect());
        damages.into_iter().for_each(|(kind, choice)| _ = records.damage(kind, choice));
        let home = tempfile::tempdir().unwrap();
        let damaged = home.path().join(healthy.file_name().unwrap());
        std::fs::write(&damaged, records.text()).unwrap();

        let (_, copy) = repaired(&damaged, home.path());
        prop_assert_eq!(said(&copy), said(&Trace::open(&healthy).unwrap()));
        prop_assert_eq!(std::fs::read_to_string(&damaged).unwrap(), records.text());
    }
}
