//! Renders the small part of Markdown that models' answers use. Unknown or unfinished markup stays as written.

use rollbook_report::text::{ACCENT, BOLD, DIM, Line, PLAIN};

use super::wrap::{Break, Rows};

/// Adds `text`, with `mark` before its first row and as much indentation before the others.
pub(super) fn add(rows: &mut Rows, mark: Line, text: &str) {
    let indent = Line::default().padded(mark.width());
    let mut margin = mark;
    let mut in_code = false;
    for line in text.trim_matches(['\n', '\r']).lines() {
        let first = std::mem::replace(&mut margin, indent.clone());
        let heading = line.strip_prefix('#').and_then(|rest| rest.trim_start_matches('#').strip_prefix(' '));
        if line.trim_start().starts_with("```") {
            in_code = !in_code;
            rows.cut(first.with(DIM, line));
        } else if in_code {
            rows.hang(&first, &indent, &Line::styled(ACCENT, line), Break::Anywhere);
        } else if let Some(heading) = heading {
            rows.hang(&first, &indent, &Line::styled(BOLD, heading), Break::Words);
        } else {
            let (bullet, rest) = line.split_at(bullet(line).filter(|length| *length < rows.width / 2).unwrap_or(0));
            let first = first.text(bullet);
            rows.hang(&first, &Line::default().padded(first.width()), &inline(rest), Break::Words);
        }
    }
}

/// The length of the indentation and marker of a list's item.
fn bullet(line: &str) -> Option<usize> {
    let item = line.trim_start_matches(' ');
    let (marker, _) = item.split_once(' ')?;
    let is_number = marker.strip_suffix(['.', ')']).is_some_and(|number| number.parse::<u16>().is_ok());
    (is_number || matches!(marker, "-" | "*" | "+" | ">")).then_some(line.len() - item.len() + marker.len() + 1)
}

/// `code` and **emphasis**.
fn inline(mut text: &str) -> Line {
    let mut line = Line::default();
    let mut style = PLAIN;
    while let Some(at) = text.find(['`', '*']) {
        let (before, marked) = text.split_at(at);
        line = line.with(style, before);
        let closes = |rest: &&str| style == BOLD || (rest.starts_with(char::is_alphanumeric) && rest.contains("**"));
        if let Some((code, rest)) = marked.strip_prefix('`').and_then(|rest| rest.split_once('`')) {
            line = line.with(ACCENT, code);
            text = rest;
        } else if let Some(rest) = marked.strip_prefix("**").filter(closes) {
            style = if style == BOLD { PLAIN } else { BOLD };
            text = rest;
        } else {
            line = line.with(style, &marked[..1]);
            text = &marked[1..];
        }
    }
    line.with(style, text)
}

#[cfg(test)]
mod tests {
    use super::{Line, Rows, add};

    #[test]
    fn lists_hang_and_only_finished_marks_disappear() {
        let mut rows = Rows::new(20);
        add(
            &mut rows,
            Line::from("• "),
            "## Done\n- a **long** item in `two` rows\n2 ** 3, *.rs and `x\n```\n**a**\n```",
        );
        let rows: Vec<_> = rows.lines.iter().map(|line| line.render(false)).collect();
        let expected =
            ["• Done", "  - a long item in", "    two rows", "  2 ** 3, *.rs and", "  `x", "  ```", "  **a**", "  ```"];
        assert_eq!(rows, expected);
    }
}
