//! Where an output or a file first differs from the recorded one.

use rollbook_sources::traffic;

use crate::mismatch::Mismatch;

/// The first line in which two texts differ.
pub(super) fn texts(field: &str, recorded: &str, now: &str) -> Option<Mismatch> {
    let mut old = recorded.split_inclusive('\n');
    let mut new = now.split_inclusive('\n');
    let pairs = std::iter::from_fn(|| Some((old.next(), new.next())).filter(|pair| *pair != (None, None)));
    let (number, (old, new)) = (1_u64..).zip(pairs).find(|(_, (old, new))| old != new)?;
    // A line's end is shown only where it is what differs.
    let both_ended = [old, new].into_iter().flatten().all(|line| line.ends_with('\n'));
    let lines = [old, new].map(|line| line.map(|line| line.strip_suffix('\n').filter(|_| both_ended).unwrap_or(line)));
    Some(Mismatch::of_texts(format!("{field}, line {number}"), lines))
}

/// The first differing line among the lines that both outputs of a running process have completed.
pub(super) fn partial_outputs(recorded: &str, now: &str) -> Option<Mismatch> {
    let lines = recorded.matches('\n').count().min(now.matches('\n').count());
    let start = |text: &str| text.split_inclusive('\n').take(lines).collect::<String>();
    texts("output", &start(recorded), &start(now))
}

/// Another agent's recorded output, without its heading, and with each truncated part filled in from `now`.
pub(super) fn fill_gaps(recorded: &str, now: &str) -> String {
    let pieces = traffic::kept_parts(recorded);
    let mut pieces = pieces.iter().map(String::as_str).peekable();
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        let rest = now.get(filled.len()..).unwrap_or_default();
        let gap = match pieces.peek() {
            Some(_) => rest.find(piece).unwrap_or(0),
            None => rest.floor_char_boundary(rest.len().saturating_sub(piece.len())),
        };
        filled.extend([&rest[..gap], piece]);
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_another_agent_took_out_is_no_difference_and_what_it_kept_is() {
        let recorded = "Warning: truncated output (original token count: 9)\nTotal output lines: 4\n\na\né…2 tokens truncated…c\nd\n";
        let differs = |now: &str| texts("output", &fill_gaps(recorded, now), now).map(|it| it.field);
        assert_eq!(differs("a\néé\nanything\nc\nd\n"), None);
        assert_eq!(differs("b\néé\nc\nd\n").as_deref(), Some("output, line 1"));
        assert_eq!(differs("a\néé\nc\ne\n").as_deref(), Some("output, line 4"));
        assert_eq!(differs("").as_deref(), Some("output, line 1"));
    }

    #[test]
    fn a_line_end_is_shown_where_it_differs() {
        let shown = |a, b| texts("f", a, b).map(|it| (it.recorded, it.now)).unwrap();
        assert_eq!(shown("a\n", "a"), (r#""a\n""#.into(), r#""a""#.into()));
        assert_eq!(shown("a\r\n", "a\n"), (r#""a\r""#.into(), r#""a""#.into()));
        assert_eq!(shown("a\n", "a\nb\n"), ("nothing".into(), r#""b""#.into()));
    }
}
