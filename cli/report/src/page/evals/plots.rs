//! The report's plots, as inline SVG. They hold only numbers and fixed words, and take their colours from the style sheet.

use rollbook_replay::diff::batch::{Report, Scores};

use crate::text::evals::{interval, percent, points, shown_ks};
use crate::text::{count, number};

/// Maps values to positions along one direction.
#[derive(Clone, Copy)]
struct Scale {
    values: [f64; 2],
    positions: [f64; 2],
}

impl Scale {
    fn at(self, value: f64) -> f64 {
        let share = (value - self.values[0]) / (self.values[1] - self.values[0]);
        ((self.positions[0] + share * (self.positions[1] - self.positions[0])) * 10.0).round() / 10.0
    }
}

struct Plot(String);

impl Plot {
    fn new(width: u32, height: u32, description: &str) -> Self {
        Self(format!(r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">"#))
    }

    fn line(&mut self, class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) {
        self.0 += &format!(r#"<line class="{class}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>"#);
    }

    fn dot(&mut self, class: &str, [x, y]: [f64; 2], radius: f64, title: &str) {
        self.0 +=
            &format!(r#"<circle class="{class}" cx="{x}" cy="{y}" r="{radius:.1}"><title>{title}</title></circle>"#);
    }

    fn text(&mut self, class: &str, [x, y]: [f64; 2], text: &str) {
        self.0 += &format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{text}</text>"#);
    }

    /// An estimate with its interval, and its figure above it.
    fn estimate(&mut self, class: &str, x: Scale, y: f64, [low, value, high]: [f64; 3], words: fn(f64) -> String) {
        self.line(&format!("range {class}"), [x.at(low), y], [x.at(high), y]);
        self.dot(class, [x.at(value), y], 5.5, &format!("{} ({})", words(value), interval([low, high], words)));
        self.text("figure", [x.at(value), y - 15.0], &words(value));
    }

    /// Lines across the plot at each quarter of a rate.
    fn rate_grid(&mut self, y: Scale, [left, right]: [f64; 2]) {
        for rate in [0.0, 0.25, 0.5, 0.75, 1.0] {
            self.line("grid", [left, y.at(rate)], [right, y.at(rate)]);
            self.text("end", [left - 8.0, y.at(rate)], &format!("{}%", 100.0 * rate));
        }
    }

    fn finish(self) -> String {
        self.0 + "</svg>"
    }
}

/// Both pass rates with their intervals.
pub(super) fn rates(report: &Report) -> String {
    let mut plot = Plot::new(440, 130, "The pass rates of A and B, with their intervals");
    let x = Scale { values: [0.0, 1.0], positions: [40.0, 416.0] };
    for rate in [0.0, 0.25, 0.5, 0.75, 1.0] {
        plot.line("grid", [x.at(rate), 6.0], [x.at(rate), 104.0]);
        plot.text("", [x.at(rate), 118.0], &format!("{}%", 100.0 * rate));
    }
    for (name, class, scores, y) in [("A", "a", &report.a.scores, 36.0), ("B", "b", &report.b.scores, 82.0)] {
        plot.text("figure", [12.0, y], name);
        plot.estimate(class, x, y, [scores.interval[0], scores.pass_rate, scores.interval[1]], percent);
    }
    plot.finish()
}

/// The change with its interval, over the band of changes that the runs might miss.
pub(super) fn change(report: &Report, class: &str) -> String {
    let mut plot = Plot::new(440, 130, "The change of the pass rate in points, with its interval");
    let [low, high] = report.change.interval;
    let detectable = report.change.detectable.unwrap_or(1.0);
    let needed = low.abs().max(high.abs()).max(detectable);
    let reach = [0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.6].into_iter().find(|reach| *reach > needed).unwrap_or(1.0);
    let x = Scale { values: [-reach, reach], positions: [24.0, 416.0] };
    let width = x.at(detectable) - x.at(-detectable);
    plot.0 += &format!(r#"<rect class="band" x="{}" y="6" width="{width:.1}" height="98"/>"#, x.at(-detectable));
    for value in [-1.0, -0.5, 0.0, 0.5, 1.0].map(|share| share * reach) {
        plot.line(if value == 0.0 { "zero" } else { "grid" }, [x.at(value), 6.0], [x.at(value), 104.0]);
        plot.text("", [x.at(value), 118.0], points(value).trim_end_matches(".0"));
    }
    plot.estimate(class, x, 60.0, [low, report.change.estimate, high], points);
    plot.finish()
}

/// pass@k and pass^k of each side, which is given with its class.
pub(super) fn passes_by_k(sides: &[(&str, &Scores)]) -> String {
    let mut plot = Plot::new(440, 270, "pass@k and pass^k, by the number of runs k");
    let ks = sides.iter().map(|(_, scores)| shown_ks(scores)).max_by_key(|ks| ks.last().copied()).unwrap_or_default();
    let x = Scale { values: [0.0, ks.len().max(2) as f64 - 1.0], positions: [64.0, 400.0] };
    let y = Scale { values: [0.0, 1.0], positions: [228.0, 14.0] };
    plot.rate_grid(y, [46.0, 420.0]);
    ks.iter().enumerate().for_each(|(at, k)| plot.text("", [x.at(at as f64), 244.0], &k.to_string()));
    plot.text("", [232.0, 262.0], "k, the number of runs of a task");
    for (class, scores) in sides {
        for (sign, style, values) in [('@', "dashed", &scores.pass_at_k), ('^', "solid", &scores.pass_hat_k)] {
            let mut previous = None;
            for (at, (k, value)) in ks.iter().filter_map(|k| Some((k, values.get(k - 1)?))).enumerate() {
                let here = [x.at(at as f64), y.at(*value)];
                previous.replace(here).into_iter().for_each(|from| plot.line(&format!("{style} {class}"), from, here));
                plot.dot(class, here, 3.5, &format!("pass{sign}{k}: {}", percent(*value)));
            }
        }
    }
    plot.finish()
}

/// The tasks by their pass rates in A and in B. The area of a circle is its number of tasks.
pub(super) fn tasks(report: &Report) -> String {
    let mut plot = Plot::new(440, 270, "The tasks, by their pass rates in A and in B");
    let x = Scale { values: [0.0, 1.0], positions: [96.0, 400.0] };
    let y = Scale { values: [0.0, 1.0], positions: [206.0, 24.0] };
    plot.rate_grid(y, [70.0, 424.0]);
    for rate in [0.0, 0.25, 0.5, 0.75, 1.0] {
        plot.text("", [x.at(rate), 244.0], &format!("{}%", 100.0 * rate));
    }
    plot.line("grid", [x.at(0.0), y.at(0.0)], [x.at(1.0), y.at(1.0)]);
    plot.text("", [248.0, 262.0], "A task's pass rate in A");
    plot.0 += r#"<text transform="translate(12 115) rotate(-90)">In B</text>"#;
    let most = report.tasks_by_rates.values().copied().max().unwrap_or(1) as f64;
    for (&[a, b], &tasks) in &report.tasks_by_rates {
        let class = ["worse", "level", "better"][(b.cmp(&a) as i8 + 1) as usize];
        let [a, b] = [a, b].map(|tenths| f64::from(tenths) / 10.0);
        let radius = (21.0 * (tasks as f64 / most).sqrt()).max(2.5);
        let title = format!("{}: about {:.0}% in A, {:.0}% in B", count(tasks, "task"), 100.0 * a, 100.0 * b);
        plot.dot(&format!("cluster {class}"), [x.at(a), y.at(b)], radius, &title);
        let figure = number(tasks as u64);
        if radius > 3.0 + 3.0 * figure.len() as f64 {
            plot.text("inside", [x.at(a), y.at(b)], &figure);
        }
    }
    plot.finish()
}

/// A bar that is filled to `share`.
pub(super) fn bar(class: &str, share: f64) -> String {
    let width = 100.0 * if share.is_finite() { share.clamp(0.0, 1.0) } else { 0.0 };
    format!(
        r#"<svg class="meter" aria-hidden="true"><rect class="band" width="100%" height="100%" rx="3"/><rect class="{class}" width="{width:.1}%" height="100%" rx="3"/></svg>"#
    )
}
