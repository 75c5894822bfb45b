//! The part of the report on pass@k and pass^k.

use rollbook_replay::diff::batch::Scores;

use super::html::Html;
use super::plots;
use crate::text::evals::{percent, shown_ks};

pub(super) fn figure(title: &str, plot: &str, caption: &str) -> String {
    format!("<figure><h3>{title}</h3>{plot}<figcaption>{caption}</figcaption></figure>")
}

/// Whether any side has several runs of most tasks.
pub(super) fn has_repeats(sides: &[(&str, &Scores)]) -> bool {
    sides.iter().any(|(_, scores)| scores.pass_hat_k.len() > 1)
}

/// A plot and a table. Each side comes with its class, which is also its name if there are two.
pub(super) fn write(html: &mut Html<'_>, sides: &[(&str, &Scores)]) {
    let caption = "Dashed, pass@k: at least one of k runs of a task passes. Solid, pass^k: all k do.";
    html.add(r#"<div class="plots joined">"#);
    html.add(figure("pass@k and pass^k", &plots::passes_by_k(sides), caption));
    let ks = sides.iter().map(|(_, scores)| shown_ks(scores)).max_by_key(|ks| ks.last().copied()).unwrap_or_default();
    let mut columns = Vec::new();
    for (name, values) in
        [("pass@k", (|it| &it.pass_at_k) as fn(&Scores) -> &Vec<f64>), ("pass^k", |it| &it.pass_hat_k)]
    {
        for (class, scores) in sides {
            let side = if sides.len() > 1 { side_mark(class) } else { String::new() };
            columns.push((format!("{side}{name}"), values(scores)));
        }
    }
    let headings: String = columns.iter().map(|(name, _)| format!(r#"<th class="number">{name}</th>"#)).collect();
    html.add(format!("<figure><table><thead><tr><th>k</th>{headings}</tr></thead><tbody>"));
    for k in ks {
        let cell = |values: &Vec<f64>| values.get(k - 1).map(|value| percent(*value)).unwrap_or_default();
        let cells: String =
            columns.iter().map(|(_, values)| format!(r#"<td class="number">{}</td>"#, cell(values))).collect();
        html.add(format!("<tr><td>{k}</td>{cells}</tr>"));
    }
    html.add("</tbody></table></figure></div>");
}

/// The letter of a side, in its colour.
pub(super) fn side_mark(class: &str) -> String {
    format!(r#"<b class="letter {class}">{}</b>"#, class.to_uppercase())
}
