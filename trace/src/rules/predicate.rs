//! One CEL condition: parsed and checked once, then evaluated on objects whose fields are read only when asked for.
//!
//! A field that is not recorded is an error to CEL, whose `&&`, `||`, `all` and `exists` ignore an error where the
//! other operands decide. That gives the three-valued logic that rules need.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{Expr, operators as op};
use cel::common::traits::Indexer;
use cel::common::types::{self, CelBool, CelDouble, CelInt, CelList, CelNull, CelString};
use cel::common::value::{CowVal, Val};
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, IdedExpr};

use super::checker::{Checker, MATCHES, Mistake, path};
use super::fields::Value;
use super::functions::{self, SUM};
use super::kind::Kind;
use super::mentions::Mentions;
use super::object::{Id, Object, Objects};
use crate::Cost;
use crate::query::excerpt;

const MAX_DEPTH: u16 = 24;
const MAX_BYTES: usize = 8192;
const NOT_RECORDED: &str = "not recorded";

static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));
static OBJECT: types::Type = types::Type::simple_type(types::Kind::Opaque, "object");

pub(super) struct Predicate {
    /// The kind of object that it tests.
    pub(super) kind: Kind,
    /// As written, on one line.
    pub(super) source: String,
    pub(super) mentions: Mentions,
    expression: IdedExpr,
    paths: Vec<Vec<String>>,
    patterns: Arc<std::collections::HashMap<String, regex::Regex>>,
}

/// What is wrong with an expression, and on which of its lines, from 0.
pub(super) struct Invalid {
    pub(super) line: usize,
    pub(super) problem: String,
}

/// Why a condition is neither true nor false. A rule may hold one for each of a million objects, so it is small and shared.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Undecided {
    NotRecorded(Arc<String>),
    /// The expression does not fit this object, for example by reading a field of null.
    Failed(Arc<String>),
}

impl From<crate::NotRecorded> for Undecided {
    fn from(why: crate::NotRecorded) -> Self {
        Self::NotRecorded(why.0.to_owned().into())
    }
}

pub(super) type Truth = Result<bool, Undecided>;

/// In a debug build, parsing or evaluating [`MAX_DEPTH`] levels takes more stack than a test's thread has.
pub(super) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    const STACK_BYTES: usize = 64 << 20;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Predicate {
    /// Parses a condition on one of `kinds`: the kind that it names, or else the first. It may also name the session.
    pub(super) fn parse(source: &str, kinds: &[Kind]) -> Result<Self, Invalid> {
        on_deep_stack(|| Self::parse_here(source, kinds))
    }

    fn parse_here(source: &str, kinds: &[Kind]) -> Result<Self, Invalid> {
        let whole = |problem: String| Invalid { line: 0, problem };
        if source.trim().is_empty() || source.len() > MAX_BYTES {
            return Err(whole(format!("an expression needs from 1 to {MAX_BYTES} bytes")));
        }
        if let Some((at, invisible)) = source.char_indices().find(|(_, character)| is_invisible(*character)) {
            let code = u32::from(invisible);
            let problem = format!(
                "this has the invisible character U+{code:04X}, as pasted text often does; \
                 type the line again, or write \\u{code:04x} inside TOML's ''' quotes if you mean it"
            );
            return Err(Invalid { line: source[..at].matches('\n').count(), problem });
        }
        let parser = cel::parser::Parser::new().max_recursion_depth(MAX_DEPTH);
        let (mut expression, places) = parser.parse_with_source_info(source).map_err(|it| syntax_error(&it.errors))?;
        let variables: Vec<_> =
            kinds.iter().copied().filter(|it| *it != Kind::Session).chain([Kind::Session]).collect();
        let checker = Checker::condition(&mut expression, &variables).map_err(|Mistake(id, problem)| {
            let offset = places.offset_for(id).map_or(0, |(start, _)| start as usize);
            Invalid { line: source.bytes().take(offset).filter(|byte| *byte == b'\n').count(), problem }
        })?;
        let kind = match checker.used.iter().filter(|kind| **kind != Kind::Session).collect::<Vec<_>>()[..] {
            [] => kinds[0],
            [kind] => *kind,
            [first, second, ..] => {
                let problem = format!("this names both `{first}` and `{second}`; reach one through the other's fields");
                return Err(whole(problem));
            }
        };
        let source = source.split_whitespace().collect::<Vec<_>>().join(" ");
        let Checker { mentions, paths, patterns, .. } = checker;
        Ok(Self { kind, source, mentions, expression, paths, patterns: patterns.into() })
    }

    fn context<'a>(&self, all: &'a Objects<'a>) -> Context<'a, 'a> {
        let mut context = Context::with_env(Arc::clone(&STANDARD));
        functions::add_to(&mut context);
        let patterns = Arc::clone(&self.patterns);
        let matches = move |This(text): This<Arc<String>>, pattern: Arc<String>| {
            patterns.get(&*pattern).is_some_and(|regex| regex.is_match(&text))
        };
        context.add_function(MATCHES, matches).expect("the standard library has no function of this name");
        context.add_variable_as_val(Kind::Session.as_str(), Box::new(all.get(Id::Session)));
        context
    }

    /// The condition as a function of the objects of one session.
    pub(super) fn over<'a>(&'a self, all: &'a Objects<'a>) -> impl FnMut(&Object<'a>) -> Truth {
        let mut context = self.context(all);
        let mut latest_reason = Arc::<String>::default();
        move |object| {
            context.add_variable_as_val(self.kind.as_str(), Box::new(object.clone()));
            let cause = match cel::Value::resolve_val(&self.expression, &context) {
                Ok(value) => match value.downcast_ref::<CelBool>() {
                    Some(truth) => return Ok(*truth.inner()),
                    None => "it is not true or false".into(),
                },
                Err(ExecutionError::FunctionError { function, message }) if function == NOT_RECORDED => {
                    if *latest_reason != message {
                        latest_reason = message.into();
                    }
                    return Err(Undecided::NotRecorded(latest_reason.clone()));
                }
                Err(ExecutionError::FunctionError { function, message }) if function == SUM => message,
                Err(ExecutionError::NoSuchKey(key)) => format!("there is no `{key}`; test for it with `has` first"),
                Err(error) if error.to_string().to_lowercase().contains("null") => {
                    "it uses a value that is null here; test that with `!= null` first".into()
                }
                Err(error) if error.to_string().contains("'_._'") => {
                    "it reads a member of a value that is no object here; test for the member with `has` first".into()
                }
                Err(error) => excerpt(&error.to_string()),
            };
            object.exists()?;
            let values = self.values(object);
            Err(Undecided::Failed(format!("{object}: `{}` cannot be evaluated: {cause}{values}", self.source).into()))
        }
    }

    /// The plain values that the condition reads from `object`, formatted for a finding: ` (turn.tokens = 12)`.
    pub(super) fn values(&self, object: &Object<'_>) -> String {
        let all = object.all;
        let title = object.to_string();
        let describe = |path: &Vec<String>| {
            let root = if path[0] == Kind::Session.as_str() { Id::Session } else { object.id.clone() };
            let mut value = Value::Object(root);
            let mut depth = 1;
            while let (Value::Object(id), Some(name)) = (&value, path.get(depth)) {
                value = all.get(id.clone()).field(name).ok()?;
                depth += 1;
            }
            while let Some(member) = path.get(depth).and_then(|name| value.member(name)) {
                value = member;
                depth += 1;
            }
            let shown = match value {
                Value::Null => "null".into(),
                Value::Bool(truth) => truth.to_string(),
                Value::Int(number) => number.to_string(),
                Value::Cost(cost) => cost.whole_usd()?.to_string(),
                Value::Text(text) if !text.is_empty() && title.contains(&excerpt(&text)) => return None,
                Value::Text(text) => format!("\"{}\"", excerpt(&text)),
                Value::List(list) => format!("a list of {}", list.len()),
                Value::Json(json) if json.is_object() && title.contains(&excerpt(&json.to_string())) => return None,
                Value::Json(json) => excerpt(&json.to_string()),
                Value::Object(_) => return None,
            };
            Some(format!("{} = {shown}", path[..depth].join(".")))
        };
        let mut context = self.context(all);
        context.add_variable_as_val(self.kind.as_str(), Box::new(object.clone()));
        let mut values: Vec<_> = self.paths.iter().filter_map(describe).collect();
        values.dedup();
        computed_sides(&self.expression, &context, &mut values);
        if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) }
    }
}

/// Adds the value of each side of a comparison in `condition` that is computed, such as a sum.
fn computed_sides(condition: &IdedExpr, context: &Context<'_, '_>, values: &mut Vec<String>) {
    let Expr::Call(call) = &condition.expr else { return };
    let shown = |expression: &IdedExpr| functions::shown(&cel::Value::resolve(expression, context).ok()?);
    match call.func_name.as_str() {
        op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT => {
            call.args.iter().for_each(|part| computed_sides(part, context, values));
        }
        op::EQUALS | op::NOT_EQUALS | op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS => {
            for (side, name) in call.args.iter().zip(["the left side", "the right side"]) {
                let name = match &side.expr {
                    Expr::Literal(_) | Expr::List(_) => continue,
                    _ if path(side).is_some() => continue,
                    Expr::Call(sum) if sum.func_name == SUM => {
                        let terms = sum.target.as_deref().or(sum.args.first()).and_then(shown);
                        format!("the sum of {}", terms.unwrap_or_default())
                    }
                    _ => name.into(),
                };
                values.extend(shown(side).map(|value| format!("{name} = {value}")));
            }
        }
        _ => {}
    }
}

/// Whether `character` looks like a space or like nothing. In a literal it would keep a rule from ever matching.
pub(super) fn is_invisible(character: char) -> bool {
    matches!(character, '\u{a0}' | '\u{ad}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{2060}' | '\u{feff}')
}

fn syntax_error(errors: &[cel::ParseError]) -> Invalid {
    let Some(error) = errors.first() else { return Invalid { line: 0, problem: "this is not CEL".into() } };
    if errors.iter().any(|error| error.msg.contains("Recursion limit")) {
        return Invalid { line: 0, problem: format!("an expression may nest {MAX_DEPTH} levels deep; split the rule") };
    }
    // The parser's list of expected tokens is in its grammar's terms, so it is cut off.
    let cause = error.msg.trim_start_matches("Syntax error: ").split(" expecting {").next();
    let cause = cause.unwrap_or_default().replace("token recognition error at:", "unexpected");
    let problem = format!("this is not CEL: {}", excerpt(&cause));
    Invalid { line: usize::try_from(error.pos.0 - 1).unwrap_or(0), problem }
}

impl Val for Object<'_> {
    fn get_type(&self) -> &types::Type {
        &OBJECT
    }

    fn cel_type() -> &'static types::Type {
        &OBJECT
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }
}

impl Indexer for Object<'_> {
    fn get<'b, 'v>(&'b self, name: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let name = name.downcast_ref::<CelString>().map_or("", CelString::inner);
        let boxed = |id| Box::new(self.all.get(id)) as Box<dyn Val + 'v>;
        let value = self.field(name).map_err(|why| ExecutionError::function_error(NOT_RECORDED, why.0))?;
        Ok(CowVal::Owned(match value {
            Value::Null => Box::new(CelNull),
            Value::Bool(truth) => Box::new(CelBool::from(truth)),
            Value::Int(number) => Box::new(CelInt::from(number)),
            Value::Cost(cost) => Box::new(CelDouble::from(cost.whole_usd().ok_or_else(|| unpriced(&cost))?)),
            Value::Text(text) => Box::new(CelString::from(text)),
            Value::Json(json) => <Box<dyn Val>>::try_from(from_json(json))?,
            Value::Object(id) => boxed(id),
            Value::List(list) => Box::new(CelList::from(list.into_iter().map(boxed).collect::<Vec<_>>())),
        }))
    }

    fn steal<'v>(self: Box<Self>, name: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(name).map(CowVal::into_owned)
    }
}

fn unpriced(cost: &Cost) -> ExecutionError {
    let models: Vec<_> = cost.unpriced().iter().map(|model| format!("`{}`", excerpt(model))).collect();
    let why = format!("there is no price for {}; `[prices]` in config.toml sets one", models.join(", "));
    ExecutionError::function_error(NOT_RECORDED, why)
}

/// Converts whole numbers to `int`. The crate's own conversion gives `uint`, which CEL cannot add to a literal.
fn from_json(json: serde_json::Value) -> cel::Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => cel::Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Into::into),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(members) => {
            let members = members.into_iter().map(|(name, value)| (name, from_json(value)));
            members.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}
