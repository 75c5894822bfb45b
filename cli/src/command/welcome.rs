//! What a user with no provider sees. It is plain output, so that it stays on the screen to be copied from.

use rollbook_report::text::{ACCENT, BOLD, Line};

use super::demo;
use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status};

const EXAMPLE: &str = r#"model = "MODEL"
model_provider = "mine"

[model_providers.mine]
base_url = "http://localhost:8080/v1"
wire_api = "chat"          # or "responses", or "messages"
env_key = "MY_API_KEY"     # the variable that holds the key, if one is needed"#;

/// `failure` says why no provider was chosen.
pub(super) fn run(app: &mut App, failure: &Failure) -> Result<Status> {
    let program = invocation();
    let file = app.store.home().join("config.toml");
    let ways = [
        ("OpenAI", format!("export OPENAI_API_KEY=...\n{program} chat --provider openai --model MODEL")),
        ("Anthropic", format!("export ANTHROPIC_API_KEY=...\n{program} chat --provider anthropic --model MODEL")),
        ("Ollama, on this machine", format!("{program} chat --provider ollama --model MODEL")),
        (&format!("Any other server: write {}", file.display()), EXAMPLE.to_owned()),
    ];
    app.out.line(Line::styled(BOLD, format!("Rollbook cannot start its agent: {}.", failure.message())));
    for (name, steps) in ways {
        app.out.blank();
        app.out.line(Line::styled(ACCENT, name));
        steps.lines().for_each(|step| app.out.line(format!("  {step}")));
    }
    app.out.blank();
    app.out.note(format!("With `model` and `model_provider` in that file, `{program}` needs no options."));
    app.out.note("The demo needs no provider: it records two short sessions, and replays one.");
    app.out.prompt(&Line::styled(BOLD, "Run the demo now? [Y/n]"));
    let answer = std::io::stdin().lines().next().and_then(Result::ok);
    app.out.blank();
    match answer.map(|answer| answer.trim().to_lowercase()).as_deref() {
        Some("" | "y" | "yes") => demo::run(app),
        _ => Ok(Status::Holds),
    }
}
