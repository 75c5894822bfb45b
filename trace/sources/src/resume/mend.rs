//! Choosing and making the least change for each fault that `check` found in a file.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::fault::Fault;
use rollbook_core::json::{self, Object, quote};

use super::content::{self, FitImage, new_id};
use super::records::{PieceAt, Records};
use super::{CopiedFile, Resumer, Side, set};
use crate::layout::Layout;

/// What stands in for the result of a call that has none.
pub const NO_RESULT: &str = "No result was recorded for this call. It may or may not have run.";
const NO_OUTPUT: &str = "The call failed, with no output.";

/// A fault, with what is needed to find it again in its file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Defect {
    pub fault: Fault,
    /// The index of its file among the session's.
    pub file: u32,
    pub at: Spot,
    /// If it is in a call or a result, the call's id.
    pub call_id: String,
    /// The result of that call, or the call of that result.
    pub partner: Option<Spot>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spot {
    pub line: u64,
    /// How many calls, or results, with the same id come before it on that line.
    pub nth: usize,
}

/// A change that was made.
pub struct Mend {
    /// The index of the defect that it mends.
    pub defect: usize,
    pub action: String,
}

pub struct MendedFile {
    pub content: Vec<u8>,
    /// For each of its lines, the line that it came from.
    pub origins: Vec<u64>,
    pub mends: Vec<Mend>,
}

impl Resumer {
    /// The content of `copy`, without the `defects` that its source has.
    pub fn mend(
        &'static self,
        layout: &'static Layout,
        copy: &mut CopiedFile,
        defects: &[&Defect],
        fit: FitImage,
    ) -> Result<MendedFile> {
        let mut content = Vec::with_capacity(usize::try_from(copy.source.stored_bytes()).unwrap_or(0));
        let read = copy.source.content().and_then(|mut source| source.read_to_end(&mut content));
        read.doing("read", &copy.source.path)?;
        let damaged = defects.iter().filter(|it| it.fault == Fault::DamagedLine).map(|it| it.at.line).collect();
        let records = Records::of(&content, &damaged, self.format, layout);
        let mut mender = Mender { resumer: self, fit, records, settled: HashSet::new(), compactions: None };
        let mut order: Vec<_> = (0..defects.len()).collect();
        order.sort_by_key(|index| stage(defects[*index].fault));
        let mend = |defect: usize| Some(Mend { defect, action: mender.mend(defects[defect])?.into() });
        let mends = order.into_iter().filter_map(mend).collect();
        let (content, origins) = mender.records.finish(&mut *copy.rename);
        Ok(MendedFile { content, origins, mends })
    }
}

/// Whole records change first, then pieces. A result is moved once it is mended, and dropped only if nothing took it.
fn stage(fault: Fault) -> u8 {
    match fault {
        Fault::LoneSurrogate | Fault::BrokenChain => 0,
        Fault::UnansweredCall | Fault::SplitServerTool => 2,
        Fault::StrayResult | Fault::SecondResult => 3,
        _ => 1,
    }
}

struct Mender<'a> {
    resumer: &'static Resumer,
    fit: FitImage,
    records: Records<'a>,
    /// The calls that have a new id, and the results that have thereby got a call of their own.
    settled: HashSet<PieceAt>,
    /// Each compaction with the first record that it keeps, once that has been looked for.
    compactions: Option<Vec<(usize, usize)>>,
}

impl Mender<'_> {
    /// What was done, unless an earlier change has mended this too.
    fn mend(&mut self, defect: &Defect) -> Option<Cow<'static, str>> {
        let mut on_line = self.records.on_line(defect.at.line);
        Some(Cow::Borrowed(match defect.fault {
            Fault::DamagedLine if on_line.is_empty() => "dropped the line, which cannot be read",
            Fault::DamagedLine => "kept the whole records of the line, each on a line of its own",
            Fault::Disorder => self.resumer.format.ordinal().map(|_| "numbered the records again")?,
            Fault::BrokenChain => {
                on_line.find(|record| self.records.link_to_previous(*record))?;
                "linked it to the record before it"
            }
            Fault::LoneSurrogate => {
                let mended = on_line.filter(|record| self.mend_surrogates(*record)).count();
                (mended > 0).then_some("replaced half a character with U+FFFD")?
            }
            Fault::IllegalName if defect.call_id.is_empty() => {
                self.mend_content(defect);
                self.rename(defect, "call")?;
                "gave the call a name and an id"
            }
            Fault::RepeatedCallId if defect.partner.is_none() => {
                let call = self.find(defect, Side::Call)?;
                self.records.piece(call).text.take()?;
                "dropped the repeated call, which has no result of its own"
            }
            Fault::RepeatedCallId => {
                self.take_id_off_result(defect);
                return self.rename(defect, "call");
            }
            Fault::RepeatedItemId => self.mend_repeated_item(defect)?,
            Fault::IllegalCallId | Fault::LongCallId => return self.rename(defect, "call"),
            Fault::ForeignServerId => return self.rename(defect, "srvtoolu"),
            Fault::EmptyError => {
                let result = self.find(defect, Side::Result)?;
                let content = format!(r#"[{{"type":"text","text":{}}}]"#, quote(NO_OUTPUT));
                let text = self.records.piece(result).text.as_mut()?;
                *text = set(text, &["content"], &content);
                "put a note in the empty result"
            }
            Fault::UnansweredCall => self.answer(defect)?,
            Fault::SplitServerTool => {
                let call = self.find_partner(defect, Side::Call)?;
                let result = self.find(defect, Side::Result)?;
                self.records.piece(call).joined = Some(self.records.piece(result).text.take()?);
                "moved the result up to its call"
            }
            Fault::StrayResult if self.keep_call_too(defect)? => "made the compaction keep the result's call too",
            Fault::StrayResult => self.drop_result(defect).map(|()| "dropped the result, which has no call")?,
            Fault::SecondResult => self.drop_result(defect).map(|()| "dropped the second result")?,
            _ => self.mend_content(defect)?,
        }))
    }

    fn find(&mut self, defect: &Defect, side: Side) -> Option<PieceAt> {
        self.records.find(defect.at.line, side, &defect.call_id, defect.at.nth)
    }

    fn find_partner(&mut self, defect: &Defect, side: Side) -> Option<PieceAt> {
        defect.partner.and_then(|at| self.records.find(at.line, side, &defect.call_id, at.nth))
    }

    fn mend_surrogates(&mut self, record: usize) -> bool {
        let Cow::Owned(text) = json::mend_surrogates(self.records.text(record)) else { return false };
        self.records.replace(record, text);
        true
    }

    fn mend_content(&mut self, defect: &Defect) -> Option<&'static str> {
        let mut action = None;
        for record in self.records.on_line(defect.at.line) {
            let pieces = self.records.pieces(record);
            for piece in &mut pieces.list {
                let text = piece.text.as_deref();
                if let Some(changed) = text.and_then(|it| content::mend(self.resumer, self.fit, defect.fault, it)) {
                    piece.text = changed.text;
                    pieces.is_changed = true;
                    action = Some(changed.action);
                }
            }
        }
        action
    }

    /// A line that holds a whole conversation has the earlier item too. One with several records waits for the next pass.
    fn mend_repeated_item(&mut self, defect: &Defect) -> Option<&'static str> {
        let on_line = Some(self.records.on_line(defect.at.line)).filter(|records| records.len() == 1)?;
        let pieces = self.records.pieces(on_line.start);
        let is_alone = pieces.list.len() == 1;
        let mut seen = HashSet::new();
        let mut action = None;
        for piece in &mut pieces.list {
            let text = piece.text.as_deref();
            if let Some(changed) = text.and_then(|it| content::without_id(it, |id| is_alone || !seen.insert(id))) {
                piece.text = changed.text;
                pieces.is_changed = true;
                action = Some(changed.action);
            }
        }
        action
    }

    /// A result that was written twice along with its call repeats its own id too, and `check` reads no result's id.
    fn take_id_off_result(&mut self, defect: &Defect) {
        let Some(result) = self.find_partner(defect, Side::Result) else { return };
        let piece = self.records.piece(result);
        if let Some(changed) = piece.text.as_deref().and_then(|it| content::without_id(it, |_| true)) {
            piece.text = changed.text;
        }
    }

    /// Gives a call and its result a new id.
    fn rename(&mut self, defect: &Defect, prefix: &str) -> Option<Cow<'static, str>> {
        let call = self.find(defect, Side::Call).filter(|call| self.settled.insert(*call))?;
        let result = self.find_partner(defect, Side::Result);
        self.settled.extend(result);
        let id = new_id(prefix, &format!("{} {call:?} {}", defect.file, defect.call_id));
        for at in [call].into_iter().chain(result) {
            let text = self.records.piece(at).text.as_mut()?;
            let (_, key) = self.resumer.format.side(&Object::parse(text.as_bytes())?)?;
            *text = set(text, &[key], &quote(&id));
        }
        Some(format!("gave the call{} the id {id}", if result.is_some() { " and its result" } else { "" }).into())
    }

    /// Puts a result right after a call: its own if that came too late, and otherwise a note.
    fn answer(&mut self, defect: &Defect) -> Option<&'static str> {
        let call = self.find(defect, Side::Call)?;
        let text = self.records.piece(call).text.clone()?;
        let late = self.find_partner(defect, Side::Result).and_then(|at| self.records.piece(at).text.take());
        let action = if late.is_some() { "moved its result up to it" } else { "answered it with a note" };
        let note = || Some(self.resumer.format.error_result(&Object::parse(text.as_bytes())?, NO_RESULT));
        self.records.piece(call).answer = late.or_else(note);
        Some(action)
    }

    /// If a compaction's cut falls between a result and its call, moves the cut before the call.
    ///
    /// `None` if the result has been moved or has got its call in another way.
    fn keep_call_too(&mut self, defect: &Defect) -> Option<bool> {
        let result = self.find(defect, Side::Result)?;
        self.records.pieces(result.0).list[result.1].text.as_ref()?;
        let Some((call, _)) = self.find_partner(defect, Side::Call) else { return Some(false) };
        let compactions = self.compactions.get_or_insert_with(|| self.records.compactions());
        let cuts: Vec<_> = compactions.iter().filter(|(_, first)| (call + 1..=result.0).contains(first)).collect();
        cuts.iter().for_each(|(compaction, _)| self.records.keep_from(*compaction, call));
        Some(!cuts.is_empty())
    }

    fn drop_result(&mut self, defect: &Defect) -> Option<()> {
        let is_second = defect.fault == Fault::SecondResult;
        let result = self.find(defect, Side::Result).filter(|at| !(is_second && self.settled.contains(at)))?;
        self.records.piece(result).text.take().map(drop)
    }
}
