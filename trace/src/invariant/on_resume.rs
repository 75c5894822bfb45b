//! What each fault means for someone who resumes the session, and where `repair` finds it.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use rollbook_core::fault::{Fault, OnResume};
use rollbook_core::wire::refusal::Vendor;
use rollbook_sources::Agent;
use rollbook_sources::resume::{Defect, Resumer, Spot};

use super::items::{Items, Part};
use super::places::Places;
use super::provider::{ProviderNotes, Suspect};
use super::{Found, Rule};
use crate::event::Place;
use crate::{Flaw, Position, Seq, Severity, Thread, Trace};

/// How much of a provider's error a finding repeats.
const MAX_QUOTED_CHARS: usize = 200;

/// The agent that wrote this session, if it can resume it.
pub(super) fn resuming_agent(trace: &Trace) -> Option<(&'static Agent, &'static Resumer)> {
    Agent::by_name(&trace.session().agent)?.resumer.as_ref()?;
    // A stream of events has its agent's name too, and cannot be resumed.
    let agent = trace.source_agent().ok()??;
    Some((agent, agent.resumer.as_ref()?))
}

/// One thread at the end of its session.
pub(super) struct Resumed<'a> {
    pub(super) trace: &'a Trace,
    pub(super) places: &'a Places,
    pub(super) agent: &'static Agent,
    pub(super) resumer: &'static Resumer,
    pub(super) thread: &'a Thread,
    pub(super) items: &'a Items,
    pub(super) notes: &'a ProviderNotes,
    pub(super) partners: OnceCell<HashMap<usize, usize>>,
}

#[derive(Clone, Copy, Default)]
struct Sent {
    items: usize,
    prompts: usize,
}

/// A finding about an item.
struct Subject<'a> {
    found: &'a mut Found,
    fault: Fault,
    position: usize,
    since: Seq,
    /// If only some providers refuse it: since when the thread has had a fault of this kind.
    kind_since: Option<Seq>,
}

impl Resumed<'_> {
    /// Completes the thread's findings in `found`, and returns those that its provider's own rows add.
    pub(super) fn judge(&self, found: Vec<&mut Found>) -> Vec<Found> {
        let broken = |found: &&&mut Found| found.fault == Some(Fault::BrokenImage);
        let broken_images = Vec::from_iter(found.iter().filter(broken).map(|found| found.at));
        let mut suspects = self.notes.faults(self.resumer, self.thread, self.items);
        suspects.retain(|it| {
            it.fault != Fault::MislabelledImage
                || !broken_images.contains(&Position::Event(self.items.seq(it.position)))
        });
        let mut added = Vec::from_iter(suspects.iter().map(|suspect| self.finding_of(suspect)));
        let mut subjects = Vec::from_iter(found.into_iter().filter_map(|found| self.subject_of(found)));
        let mut first_of_kind = HashMap::new();
        for (found, &Suspect { fault, position, since, .. }) in added.iter_mut().zip(&suspects) {
            let kind_since = Some(*first_of_kind.entry(fault).or_insert(since));
            subjects.push(Subject { found, fault, position, since, kind_since });
        }
        if !subjects.is_empty() {
            let sent: HashSet<_> = self.thread.context.positions().collect();
            let names_one = subjects.iter().any(|it| sent.contains(&it.position) && self.is_named(it));
            for subject in subjects {
                let is_sent = sent.contains(&subject.position);
                self.decide(subject, is_sent, names_one);
            }
        }
        added
    }

    fn subject_of<'b>(&self, found: &'b mut Found) -> Option<Subject<'b>> {
        let (Some(fault), Position::Event(since)) = (found.fault, found.at) else { return None };
        // Anthropic takes any name in a history, so one that got through needs no repair there.
        if fault == Fault::IllegalName
            && found.severity == Severity::Warning
            && self.resumer.vendor == Vendor::Anthropic
        {
            return None;
        }
        let position = self.items.position_from(since)?;
        found.defects.extend(self.defect(fault, position));
        Some(Subject { found, fault, position, since, kind_since: None })
    }

    fn finding_of(&self, suspect: &Suspect) -> Found {
        let &Suspect { fault, position, .. } = suspect;
        let mut defects =
            Vec::from_iter([position].iter().chain(&suspect.others).filter_map(|at| self.defect(fault, *at)));
        if let Some(((id, partner), defect)) = suspect.server_tool.as_ref().zip(defects.first_mut()) {
            defect.call_id.clone_from(id);
            defect.partner = partner.and_then(|partner| self.spot(partner)).map(|(_, spot)| spot);
        }
        let id = defects.first().map(|defect| shortened(&defect.call_id, 48)).filter(|id| !id.is_empty());
        let message = id.map_or_else(|| fault.describe().into(), |id| format!("{} ({id})", fault.describe()));
        let rule = match fault {
            Fault::RepeatedCallId => Rule::CallRunsOnce,
            Fault::StrayResult | Fault::SplitServerTool => Rule::ResultHasCall,
            _ => Rule::ItemIsSendable,
        };
        let found = Found::new(rule, Position::Event(self.items.seq(position)), message);
        Found { defects, ..found.of_item(self.thread.id, fault) }
    }

    /// Whether the provider's last error has this fault's words, or its call's id.
    fn is_named(&self, subject: &Subject<'_>) -> bool {
        let id = self.items.call_id(subject.position);
        let has_id =
            |words: &str| !id.is_empty() && words.split([' ', ',', '.', '\'', '"', '`']).any(|word| word == id);
        self.notes.refusal().is_some_and(|(_, words)| subject.fault.is_named_in(words) || has_id(words))
    }

    /// A refusal in the file wins over what the agent is known to do. One that names no fault counts against each fault
    /// that no request has got through with.
    fn decide(&self, subject: Subject<'_>, is_sent: bool, refusal_names_one: bool) {
        let is_named = self.is_named(&subject);
        let Subject { found, fault, since, kind_since, .. } = subject;
        let success_after = |since| self.notes.success.filter(|(seq, _)| *seq > since).map(|(_, number)| number);
        let is_blamed = is_sent && (is_named || (!refusal_names_one && success_after(since).is_none()));
        let refusal = self.notes.refusal().filter(|(seq, _)| *seq > since && is_blamed);
        if let Some((_, words)) = refusal.filter(|_| is_named) {
            found.message += &format!("; the provider said: {}", shortened(words, MAX_QUOTED_CHARS));
        }
        let is_known = self.is_known_version() && self.notes.talks_to(self.resumer, &self.thread.settings);
        let known = self.resumer.on_resume(fault).filter(|it| is_known && (is_sent || *it == OnResume::Heals));
        let outcome = refusal.map(|_| OnResume::Refused).or(known);
        match (outcome, kind_since.and_then(success_after)) {
            (Some(OnResume::Heals), _) if self.is_root() => self.heals(found, cost_of_healing(fault)),
            (Some(OnResume::Refused), _) if self.is_root() => {
                let advice = format!("{} sends it with every request, and each is refused.", self.agent.title);
                found.resumes(OnResume::Refused, advice);
            }
            // Nobody resumes a sub-agent, but the agent heals its history in the same way.
            (Some(OnResume::Heals), _) => found.severity = Severity::Warning,
            (None, Some(request)) => {
                found.severity = Severity::Warning;
                found.message += &format!(", though request {request} got through with such a fault");
                found.advice = Some(super::ACCEPTED.into());
            }
            _ => {}
        }
    }

    fn heals(&self, found: &mut Found, cost: &str) {
        found.resumes(OnResume::Heals, format!("{} mends this when it resumes the session{cost}.", self.agent.title));
    }

    /// Completes the findings that are about whole lines. This must be the root thread.
    pub(super) fn judge_lines(&self, found: &mut [&mut Found]) {
        let pause_at = |flaw: &Flaw| match flaw.at {
            Position::Line { file, line } => Some(((file, line), flaw.pause_ms?)),
            _ => None,
        };
        let pauses: HashMap<_, _> = self.trace.flaws().iter().filter_map(pause_at).collect();
        let lines = OnceCell::new();
        for found in found {
            let (Some(fault), Position::Line { file, line }) = (found.fault, found.at) else { continue };
            let at = Spot { line, nth: 0 };
            let defect = Defect { fault, file, at, call_id: String::new(), partner: None };
            match (fault, self.resumer.relinks_within_ms) {
                // What is missing is a whole file.
                (Fault::BrokenChain, None) => continue,
                (Fault::BrokenChain, Some(limit)) if file == 0 && self.is_known_version() => {
                    let is_relinked = pauses.get(&(file, line)).is_some_and(|pause| *pause < limit);
                    self.judge_break(found, line, is_relinked, lines.get_or_init(|| self.lines()));
                }
                _ => {}
            }
            found.defects.push(defect);
        }
    }

    /// Each item in the order of the lines: its line, and how many items and prompts up to it are sent.
    fn lines(&self) -> Vec<(u64, Sent)> {
        let context: HashSet<_> = self.thread.context.positions().collect();
        let mut lines = Vec::from_iter((0..self.items.len()).filter_map(|at| Some((self.place(at)?.line, at))));
        lines.sort_unstable();
        let mut sent = Sent::default();
        let count = |(line, at)| {
            sent.items += usize::from(context.contains(&at));
            sent.prompts += usize::from(context.contains(&at) && self.items.part(at) == Part::Prompt);
            (line, sent)
        };
        lines.into_iter().map(count).collect()
    }

    /// Says what becomes of the conversation before a `line` whose parent is missing.
    fn judge_break(&self, found: &mut Found, line: u64, is_relinked: bool, lines: &[(u64, Sent)]) {
        let (before, after) = lines.split_at(lines.partition_point(|(own, _)| *own < line));
        let lost = before.last().map(|(_, sent)| *sent).unwrap_or_default();
        // A break does no harm before the latest summary, or on a branch that was left.
        if lost.items == 0 || after.first().is_some_and(|(_, sent)| sent.items == lost.items) {
            return;
        }
        if is_relinked {
            return self.heals(found, "");
        }
        let Sent { items, prompts } = lost;
        let advice = format!(
            "{} resumes without what came before this line, and does not say so: {items} of the conversation's {} \
             items, with {prompts} of your prompts.",
            self.agent.title,
            self.thread.context.len()
        );
        found.resumes(OnResume::LosesHistory, advice);
    }

    pub(super) fn is_root(&self) -> bool {
        self.trace.session().root().is_some_and(|root| root.id == self.thread.id)
    }

    fn is_known_version(&self) -> bool {
        self.resumer.knows_version(&self.trace.session().version)
    }

    fn place(&self, position: usize) -> Option<Place> {
        let seq = self.items.seq(position);
        self.places.get(seq).or_else(|| self.trace.record(seq)?.place)
    }

    fn spot(&self, position: usize) -> Option<(u32, Spot)> {
        let place = self.place(position)?;
        let pairing = |at| (self.items.part(at), self.items.call_id(at));
        let on_line = (0..position).rev().take_while(|at| self.place(*at) == Some(place));
        let is_paired = matches!(self.items.part(position), Part::Call | Part::Result);
        let nth = if is_paired { on_line.filter(|at| pairing(*at) == pairing(position)).count() } else { 0 };
        Some((place.file, Spot { line: place.line, nth }))
    }

    fn defect(&self, fault: Fault, position: usize) -> Option<Defect> {
        let (file, at) = self.spot(position)?;
        let partner = self.partners.get_or_init(|| self.items.partners()).get(&position);
        let partner = partner.and_then(|it| self.spot(*it)).filter(|(other, _)| *other == file).map(|(_, spot)| spot);
        Some(Defect { fault, file, at, call_id: self.items.call_id(position).into(), partner })
    }
}

fn cost_of_healing(fault: Fault) -> &'static str {
    match fault {
        Fault::StrayResult | Fault::RepeatedCallId => ", and drops this output",
        Fault::SecondResult => ", and drops one of the two outputs",
        Fault::MislabelledImage | Fault::OversizedImage => ", and may drop the image",
        _ => "",
    }
}

fn shortened(text: &str, max_chars: usize) -> String {
    text.char_indices().nth(max_chars).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
