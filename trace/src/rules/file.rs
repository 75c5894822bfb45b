//! Reading a rules file. Every mistake in it is reported with its line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::judge::{Claim, OwnRule};
use super::kind::Kind;
use super::predicate::{Invalid, Predicate, is_invisible};
use super::schema::AnswerSchema;
use super::sequence::{Arrangement, Sequence, Step};
use super::{Level, RuleSet, unknown};

/// Why a rules file cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {problem}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
#[non_exhaustive]
pub struct RuleFileError {
    /// The file.
    pub path: PathBuf,
    /// The line, from 1.
    pub line: Option<usize>,
    /// The cause and the fix.
    pub problem: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    levels: BTreeMap<Spanned<String>, Level>,
    #[serde(default)]
    rules: BTreeMap<Spanned<String>, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [rules.no-push]")]
struct Entry {
    each: Kind,
    #[serde(rename = "where")]
    only: Option<Spanned<String>>,
    require: Option<Spanned<String>>,
    forbid: Option<Spanned<String>>,
    followed_by: Option<Spanned<String>>,
    preceded_by: Option<Spanned<String>>,
    at_least: Option<usize>,
    at_most: Option<usize>,
    exactly: Option<Steps>,
    in_order: Option<Steps>,
    any_order: Option<Steps>,
    answer_schema: Option<Spanned<toml::Value>>,
    per: Option<Spanned<Kind>>,
    level: Option<Level>,
    advice: Option<String>,
}

type Steps = Spanned<Vec<Spanned<String>>>;

struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

impl RuleSet {
    /// Adds the rules and levels in the file at `path`.
    ///
    /// # Errors
    /// If the file cannot be read, or has a mistake.
    pub fn with_file(self, path: impl AsRef<Path>) -> Result<Self, RuleFileError> {
        let path = path.as_ref();
        let text = rollbook_core::text::read_text(path).map_err(|cause| RuleFileError {
            path: path.to_owned(),
            line: None,
            problem: format!("cannot read the rules: {cause}"),
        })?;
        self.with_text(path, &text)
    }

    /// Adds the rules and levels in `text`. `name` stands for its file in messages.
    ///
    /// # Errors
    /// If it has a mistake.
    pub fn with_text(mut self, name: impl AsRef<Path>, text: &str) -> Result<Self, RuleFileError> {
        let file = File { path: name.as_ref(), text };
        let document: Document = toml::from_str(file.text).map_err(|error| file.syntax_error(&error))?;
        if document.rules.is_empty() && document.levels.is_empty() {
            return Err(file.error(0..0, "there is no rule here; start one with a line such as [rules.no-push]".into()));
        }
        let mut entries: Vec<_> = document.rules.into_iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, entry) in entries {
            self.check_new_name(name.get_ref()).map_err(|problem| file.error(name.span(), problem))?;
            self.levels.extend(entry.level.map(|level| (name.get_ref().clone(), level)));
            self.own.push(Arc::new(file.rule(&name, entry)?));
        }
        for (name, level) in document.levels {
            self =
                self.with_level(name.get_ref(), level).map_err(|error| file.error(name.span(), error.to_string()))?;
        }
        Ok(self)
    }

    fn check_new_name(&self, name: &str) -> Result<(), String> {
        let is_plain = |character: char| character.is_alphanumeric() || matches!(character, '-' | '_');
        if name.is_empty() || !name.chars().all(is_plain) {
            Err("a rule's name is made of letters, digits, `-` and `_`".into())
        } else if self.own.iter().any(|rule| rule.name == name) {
            Err(format!("an earlier file has a rule `{name}` too"))
        } else if name == Self::WARNINGS || self.names().any(|known| known == name) {
            Err(format!("`{name}` is built in; choose another name, or set its level under [levels]"))
        } else {
            Ok(())
        }
    }
}

impl File<'_> {
    fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn error(&self, span: Range<usize>, problem: String) -> RuleFileError {
        RuleFileError { path: self.path.to_owned(), line: Some(self.line(span.start)), problem }
    }

    /// Adds the cause to TOML's message, where it is something that pasting brings along.
    fn syntax_error(&self, error: &toml::de::Error) -> RuleFileError {
        let span = error.span().unwrap_or_default();
        let line = self.text.lines().nth(self.line(span.start) - 1).unwrap_or_default();
        let cause = if line.contains(is_invisible) {
            "; the line has a no-break space or another invisible character, so type it again"
        } else if line.contains(['‘', '’', '“', '”']) {
            "; the line has curly quotes, and TOML needs straight ones"
        } else if line.trim_start().starts_with("```") {
            "; remove the Markdown fence around the rules"
        } else {
            ""
        };
        self.error(span, format!("{}{cause}", error.message().trim()))
    }

    fn rule(&self, name: &Spanned<String>, entry: Entry) -> Result<OwnRule, RuleFileError> {
        let refuse = |span, problem: &str| Err(self.error(span, format!("in rule `{}`, {problem}", name.get_ref())));
        let own = [entry.each];
        let any: Vec<_> = own.iter().chain(Kind::ALL.iter().filter(|kind| **kind != entry.each)).copied().collect();
        let parse = |source: &Option<Spanned<String>>, kinds: &[Kind]| {
            source.as_ref().map(|source| self.predicate(source, kinds)).transpose()
        };
        let sequence = |steps: &Option<Steps>, arrangement| {
            steps.as_ref().map(|steps| self.sequence(steps, arrangement, entry.each)).transpose()
        };
        let only = parse(&entry.only, &own)?;
        let claims = [
            parse(&entry.require, &own)?.map(Claim::Require),
            parse(&entry.forbid, &own)?.map(Claim::Forbid),
            parse(&entry.followed_by, &any)?.map(Claim::FollowedBy),
            parse(&entry.preceded_by, &any)?.map(Claim::PrecededBy),
            entry.at_least.map(Claim::AtLeast),
            entry.at_most.map(Claim::AtMost),
            sequence(&entry.exactly, Arrangement::Exactly)?,
            sequence(&entry.in_order, Arrangement::InOrder)?,
            sequence(&entry.any_order, Arrangement::AnyOrder)?,
            entry.answer_schema.as_ref().map(|schema| self.answer_schema(schema, entry.each)).transpose()?,
        ];
        let claims: Vec<_> = claims.into_iter().flatten().collect();
        if claims.is_empty() {
            let keys = "`require`, `forbid`, `followed_by`, `preceded_by`, `at_least`, `at_most`, `exactly`, \
                        `in_order`, `any_order` or `answer_schema`";
            return refuse(name.span(), &format!("nothing is claimed; add {keys}"));
        }
        if entry.at_least.zip(entry.at_most).is_some_and(|(min, max)| min > max) {
            return refuse(name.span(), "`at_least` is more than `at_most`");
        }
        if let Some(per) = &entry.per
            && let Some(problem) = scope_problem(*per.get_ref(), entry.each, &claims)
        {
            return refuse(per.span(), &problem);
        }
        let place = format!("The rule is at {}:{}.", self.path.display(), self.line(name.span().start));
        let advice = entry.advice.map_or_else(|| place.clone(), |advice| format!("{} {place}", advice.trim()));
        let per = entry.per.map_or(Kind::Session, Spanned::into_inner);
        Ok(OwnRule { name: name.get_ref().clone(), advice, place, each: entry.each, only, per, claims })
    }

    fn sequence(&self, steps: &Steps, arrangement: Arrangement, each: Kind) -> Result<Claim, RuleFileError> {
        if each != Kind::Call {
            return Err(
                self.error(steps.span(), "this lists calls; write `each = \"call\"`, and `per` for a scope".into())
            );
        } else if steps.get_ref().is_empty() && arrangement != Arrangement::Exactly {
            return Err(self.error(steps.span(), "an empty list always holds; name a tool in it".into()));
        }
        let step = |written: &Spanned<String>| {
            let text = written.get_ref();
            let is_plain = |character: char| character.is_alphanumeric() || "_-.:/".contains(character);
            let is_name = !text.is_empty() && text.chars().all(is_plain) && !text.starts_with("call.");
            let source = if is_name { format!("call.name == '{text}'") } else { text.clone() };
            let predicate = self.predicate(&Spanned::new(written.span(), source), &[Kind::Call])?;
            Ok(Step { label: if is_name { text.clone() } else { predicate.source.clone() }, predicate })
        };
        Ok(Claim::Sequence(Sequence {
            arrangement,
            steps: steps.get_ref().iter().map(step).collect::<Result<_, _>>()?,
        }))
    }

    /// The schema is a table, a JSON object in a string, or the name of a file beside the rules.
    fn answer_schema(&self, written: &Spanned<toml::Value>, each: Kind) -> Result<Claim, RuleFileError> {
        let parse =
            |text: &str, what: &str| serde_json::from_str(text).map_err(|error| format!("{what} is not JSON: {error}"));
        let schema = match written.get_ref() {
            _ if each != Kind::Turn => Err("a turn has the answer; write `each = \"turn\"`".to_owned()),
            toml::Value::String(text) if text.trim_start().starts_with('{') => parse(text, "the schema"),
            toml::Value::String(name) => {
                let path = self.path.parent().unwrap_or(Path::new("")).join(name);
                let text = rollbook_core::text::read_text(&path);
                let text = text.map_err(|cause| format!("cannot read the schema {}: {cause}", path.display()));
                text.and_then(|text| parse(&text, name))
            }
            table @ toml::Value::Table(_) => serde_json::to_value(table).map_err(|error| error.to_string()),
            _ => Err("a schema is a table, a JSON object in quotes, or the name of a JSON file".to_owned()),
        };
        let schema = schema.and_then(|schema| AnswerSchema::new(&schema));
        schema.map(Claim::AnswerFits).map_err(|problem| self.error(written.span(), problem))
    }

    fn predicate(&self, source: &Spanned<String>, kinds: &[Kind]) -> Result<Predicate, RuleFileError> {
        Predicate::parse(source.get_ref(), kinds).map_err(|Invalid { line, problem }| {
            let Range { start, end } = source.span();
            // TOML drops a line break that directly follows the opening quotes.
            let after_quotes = self.text.get(start + 3..end).unwrap_or_default();
            let line = self.line(start) + usize::from(after_quotes.starts_with(['\r', '\n'])) + line;
            RuleFileError { path: self.path.to_owned(), line: Some(line.min(self.line(end))), problem }
        })
    }
}

/// Why `per` cannot be the scope of a rule that makes these `claims` about `each` object.
fn scope_problem(per: Kind, each: Kind, claims: &[Claim]) -> Option<String> {
    let scopes = [Kind::Turn, Kind::Thread, Kind::Session];
    let ordered = claims.iter().filter_map(|claim| match claim {
        Claim::FollowedBy(other) | Claim::PrecededBy(other) => Some(other.kind),
        _ => None,
    });
    let largest = ordered.fold(each, Ord::max);
    if !scopes.contains(&per) {
        return Some(unknown("scope", per.as_str(), scopes.map(Kind::as_str)));
    }
    if per < largest {
        return Some(format!("a {per} holds no {largest}"));
    }
    let is_unused =
        claims.iter().all(|claim| matches!(claim, Claim::Require(_) | Claim::Forbid(_) | Claim::AnswerFits(_)));
    is_unused.then(|| "`per` has no effect, since nothing is counted or ordered".into())
}
