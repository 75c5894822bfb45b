//! A program's own agent loop, recorded. Run it, then read the file with `rollbook show`, `graph` or `check`.

use rollbook_trace::event::{CallResult, CallStatus, Outcome, Verdict};
use rollbook_trace::{Answer, Recorder, check};

fn main() -> rollbook_trace::Result<()> {
    let path = std::env::args().nth(1).unwrap_or("my-agent.log".into());
    let mut recorder = Recorder::create(&path, "my-agent", "my-model")?;
    let turn = recorder.start_turn("Tidy the build folder.")?;

    // These commands stand for what your model asks for.
    for (step, command) in ["ls build", "rm -r build"].into_iter().enumerate() {
        let request = recorder.start_inference(turn)?;
        let answer = Answer::new().call(format!("call-{step}"), "shell", format!(r#"{{"cmd": "{command}"}}"#));
        for call in recorder.finish_inference(request, answer)? {
            if command.starts_with("rm") {
                let approval = recorder.request_approval(call, "it deletes files")?;
                recorder.resolve_approval(approval, Verdict::Denied)?;
                recorder.finish_call(call, CallResult::new(CallStatus::Denied, "The user said no."))?;
            } else {
                recorder.start_call(call)?;
                recorder.finish_call(call, CallResult::exited(0, "main.o\n"))?;
            }
        }
    }
    recorder.compact("The build folder holds main.o. The user refused to delete it.", 0)?;
    let request = recorder.start_inference(turn)?;
    recorder.finish_inference(request, Answer::new().text("I left the folder as it is."))?;
    recorder.end_turn(turn, Outcome::Completed)?;

    let trace = recorder.finish()?;
    println!("{path}: {} events, {} findings", trace.records().len(), check(&trace).findings.len());
    Ok(())
}
