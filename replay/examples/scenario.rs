//! A scripted scenario and a replay, as a test would use them: `cargo run -p rollbook-replay --example scenario`.

use rollbook_replay::testing::{Scenario, assert_replays};
use rollbook_trace::testing::{assert_any, assert_built_in, load};

const SCRIPT: &str = "\
patch
  *** Update File: src/price
  @@
  -34
  +35
---
run grep -x 35 src/price
---
say The price is 35 now.
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let run = Scenario::new(SCRIPT).file("src/price", "34\n").prompt("Correct the price.").run();
    assert_eq!(run.read("src/price"), "35\n");
    assert_built_in(run.trace());

    let query = run.trace().query();
    let patch = assert_any(query.calls(), "edits", |call| call.edited());
    let later = query.calls().filter(|call| call.id > patch.id);
    assert_any(later, "checks the patch", |call| call.exit_code().map(|code| code == Some(0)));

    // A bundle like this one is what a project commits, to replay it in every later build.
    let bundle = run.project().join("price.rollbook");
    run.trace().export_bundle(&bundle)?;
    println!("{patch}; {} requests replayed", assert_replays(&load(&bundle)).requests);
    Ok(())
}
