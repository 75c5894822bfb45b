//! The transcript: its cells, which are laid out once for each width, and its scroll position.

use rollbook_report::text::Line;
use rollbook_runtime::PlanStep;
use rollbook_runtime::conversation::{Body, Item, Stream, Update};
use rollbook_trace::event::Outcome;

use super::cells::{Cell, Detail};
use super::wrap::Rows;

/// How much of a running command's output is kept for showing.
const LIVE_BYTES: usize = 32 << 10;
/// How many of the latest cells are searched for a call that starts again.
const OPEN_CELLS: usize = 256;

#[derive(Default)]
pub(super) struct Transcript {
    cells: Vec<Entry>,
    /// The width and detail that the cells' rows were laid out for.
    laid_out: (usize, Detail),
    pub(super) detail: Detail,
    /// The first row on the screen; `None` while it follows the end.
    top: Option<usize>,
    /// The highest value of `top`, and the screen's height, in the last frame.
    bottom: usize,
    height: usize,
    /// The plan of the running turn. It becomes a cell when the turn ends.
    pub(super) plan: Vec<PlanStep>,
}

struct Entry {
    cell: Cell,
    rows: Option<Vec<Line>>,
}

impl Entry {
    fn is_item(&self, id: &str) -> bool {
        matches!(&self.cell, Cell::Item(item) if item.id == id)
    }
}

/// What is on the screen.
pub(super) struct View {
    pub(super) rows: Vec<Line>,
    pub(super) rows_below: usize,
    /// How many rows of the question are above the screen.
    pub(super) question_above: usize,
}

impl Transcript {
    pub(super) fn push(&mut self, cell: Cell) {
        self.cells.push(Entry { cell, rows: None });
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.cells.iter().rposition(|entry| entry.is_item(id))
    }

    fn item(&mut self, id: &str) -> Option<&mut Item> {
        let at = self.position(id)?;
        let Entry { cell: Cell::Item(item), rows } = &mut self.cells[at] else { return None };
        *rows = None;
        Some(item)
    }

    pub(super) fn apply(&mut self, update: Update) {
        match update {
            Update::ItemStarted(item) => {
                // A call that starts again moves to the end.
                let recent = self.cells.len().saturating_sub(OPEN_CELLS)..;
                self.cells.extract_if(recent, |entry| entry.is_item(&item.id)).for_each(drop);
                self.push(Cell::Item(item));
            }
            Update::ItemChanged(item)
            | Update::ItemCompleted(item)
            | Update::ReviewStarted { item, .. }
            | Update::ReviewEnded { item, .. } => {
                if let Some(shown) = self.item(&item.id) {
                    *shown = item;
                }
            }
            Update::Delta { item, stream, text } => match (self.item(&item).map(|item| &mut item.body), stream) {
                (Some(Body::Message(so_far) | Body::Reasoning(so_far)), _) => so_far.push_str(&text),
                (Some(Body::Call(call)), Stream::Output) => {
                    call.output.push_str(&text);
                    call.output.drain(..call.output.floor_char_boundary(call.output.len().saturating_sub(LIVE_BYTES)));
                }
                _ => {}
            },
            Update::Plan(steps) => self.plan = steps,
            Update::TurnEnded(turn) => {
                let plan = std::mem::take(&mut self.plan);
                if !plan.is_empty() {
                    // The plan goes above the answer, which the user wants to see last.
                    let is_answer = |it: &&Entry| matches!(&it.cell, Cell::Item(Item { body: Body::Message(_), .. }));
                    let at = self.cells.len() - self.cells.iter().rev().take_while(is_answer).count();
                    self.cells.insert(at, Entry { cell: Cell::Plan(plan), rows: None });
                }
                if turn.outcome != Some(Outcome::Completed) {
                    self.push(Cell::Ending(turn));
                }
            }
            Update::Retrying { delay_ms, error } => self.push(Cell::Retry { delay_ms, error }),
            Update::Warning(warning) => self.push(Cell::Warning(warning)),
            Update::Opened | Update::TurnStarted(_) | Update::Tokens(_) => {}
        }
    }

    /// Scrolls by `rows`, upwards if negative. On reaching the end, the view follows new cells again.
    pub(super) fn scroll(&mut self, rows: isize) {
        let top = self.top.unwrap_or(self.bottom).saturating_add_signed(rows);
        self.top = (top < self.bottom).then_some(top);
    }

    pub(super) fn page(&self) -> isize {
        self.height.saturating_sub(2).max(1) as isize
    }

    pub(super) fn scroll_to_end(&mut self) {
        self.top = None;
    }

    /// `question` has the id of the call that the user is asked about, and the rows that replace its cell at the end.
    pub(super) fn view(&mut self, width: usize, height: usize, question: Option<(&str, Vec<Line>)>) -> View {
        if std::mem::replace(&mut self.laid_out, (width, self.detail)) != self.laid_out {
            self.cells.iter_mut().for_each(|entry| entry.rows = None);
            self.top = None;
        }
        for Entry { cell, rows } in self.cells.iter_mut().filter(|entry| entry.rows.is_none()) {
            let mut block = Rows::new(width);
            cell.add_to(&mut block, self.detail);
            if !block.lines.is_empty() {
                block.lines.push(Line::default());
            }
            *rows = Some(block.lines);
        }
        let (asked, question) = question.map_or((None, Vec::new()), |(id, rows)| (self.position(id), rows));
        let cells = self.cells.iter().enumerate().filter(|(at, _)| Some(*at) != asked);
        let blocks = cells.filter_map(|(_, entry)| entry.rows.as_ref()).chain([&question]);
        let total: usize = blocks.clone().map(Vec::len).sum();
        let bottom = total.saturating_sub(height);
        let top = self.top.map_or(bottom, |top| top.min(bottom));
        let rows = blocks.flatten().skip(top).take(height).cloned().collect();
        self.bottom = bottom;
        self.height = height;
        View { rows, rows_below: bottom - top, question_above: (top + question.len()).saturating_sub(total) }
    }
}
