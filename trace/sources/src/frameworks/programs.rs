//! The calls inside a Python program that a model wrote, which are not on the wire.
//!
//! A call is certain if it stands in a statement at the top level that has no branch or loop, and the program got past
//! that statement. Every other mention of a tool may be any number of calls.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::event::CallStatus;
use serde_json::{Map, Value};

use super::endings::FINAL_ANSWER;
use super::python::{self, Statement, Token, is_in_name};
use super::table::FAILED_STATEMENT;

/// A statement with one of these may run a call any number of times.
const BRANCHES: [&str; 16] = [
    "if", "elif", "else", "for", "while", "try", "except", "finally", "with", "match", "def", "class", "lambda", "and",
    "or", "assert",
];
/// A program that names one of these can act, or reach a tool, without naming a tool.
const WAYS_OUT: [&str; 10] =
    ["eval", "exec", "globals", "locals", "getattr", "__import__", "importlib", "os", "subprocess", "shutil"];

/// The functions that a system prompt offers to programs, each with the names of its parameters.
pub fn functions_in(system: &str) -> Vec<(&str, Vec<&str>)> {
    static DEFINITION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^ *def ([A-Za-z0-9_]+)\((.*)\)").expect("the pattern is valid"));
    let definitions = DEFINITION.captures_iter(system).map(|found| found.extract().1);
    let function = |[name, parameters]: [_; 2]| (name, parameter_names(parameters));
    definitions.map(function).collect()
}

fn parameter_names(parameters: &str) -> Vec<&str> {
    parameters.split(',').filter_map(|parameter| Some(parameter.split_once(':')?.0.trim())).collect()
}

/// The tools that `program` may have called beside the calls that are known, whose names are `seen`. `None` stands for
/// any tool.
pub fn unseen_tools(program: &str, system: &str, seen: &[&str]) -> Vec<Option<String>> {
    let program = Program::parse(program);
    let functions = functions_in(system);
    if functions.is_empty() || WAYS_OUT.iter().any(|name| program.mentions(name) > 0) {
        return vec![None];
    }
    let is_unseen = |name: &&str| program.mentions(name) > seen.iter().filter(|other| *other == name).count();
    functions.into_iter().map(|(name, _)| name).filter(is_unseen).map(|name| Some(name.to_owned())).collect()
}

pub(crate) struct Program<'a>(Vec<Statement<'a>>);

#[derive(Clone, Copy)]
pub(crate) enum ProgramEnd<'a> {
    Finished,
    /// With the framework's report of it.
    Raised(&'a str),
}

/// A call that a program is known to have made.
pub(crate) struct ProgramCall {
    pub(crate) name: String,
    /// `None` unless all are literals.
    pub(crate) arguments: Option<Value>,
    pub(crate) status: CallStatus,
}

impl<'a> Program<'a> {
    pub(crate) fn parse(source: &'a str) -> Self {
        Self(python::statements(source))
    }

    pub(super) fn mentions(&self, name: &str) -> usize {
        self.0.iter().map(|statement| mentions(statement, name)).sum()
    }

    /// Its strings, any of which may be a sub-agent's task.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        let tokens = self.0.iter().flat_map(|statement| &statement.tokens);
        tokens.filter_map(|token| if let Token::Text(text) = token { Some(text.as_str()) } else { None })
    }

    /// Its certain calls of the functions that `system` offers, in the order in which they ran.
    pub(crate) fn calls(&self, system: &str, end: ProgramEnd<'_>) -> Vec<ProgramCall> {
        let functions = functions_in(system);
        let [before, after] = FAILED_STATEMENT;
        let (passed, raised) = match end {
            ProgramEnd::Finished => (&self.0[..], None),
            ProgramEnd::Raised(report) => {
                let failed = report.split_once(before).map_or("", |(_, rest)| rest);
                let is_quoted = |statement: &Statement<'_>| {
                    let rest = failed.strip_prefix(statement.source).filter(|_| !statement.is_indented);
                    rest.is_some_and(|rest| rest.starts_with(after) || statement.source.ends_with(':'))
                };
                let Some(at) = self.0.iter().position(is_quoted) else { return Vec::new() };
                // Of two equal statements, either may have raised.
                (&self.0[..at], Some(&self.0[at]).filter(|_| !self.0[at + 1..].iter().any(is_quoted)))
            }
        };
        let mut calls = Vec::new();
        for statement in passed {
            calls.extend(plain_calls(statement, &functions));
            if mentions(statement, FINAL_ANSWER) > 0 {
                return calls;
            }
        }
        let raised = raised.filter(|statement| is_one_call(statement)).map(|it| plain_calls(it, &functions));
        let raised = raised.into_iter().flatten().filter(|call| call.arguments.is_some());
        calls.extend(raised.map(|call| ProgramCall { status: CallStatus::Failed, ..call }));
        calls
    }
}

fn mentions(statement: &Statement<'_>, name: &str) -> usize {
    let in_token = |token: &Token<'_>| match token {
        Token::Name(text) | Token::Template(text) => text.split(|it| !is_in_name(it)).filter(|it| *it == name).count(),
        _ => 0,
    };
    statement.tokens.iter().map(in_token).sum()
}

/// Whether nothing in `statement` can raise but one call: it may only assign or print the value.
fn is_one_call(statement: &Statement<'_>) -> bool {
    let mut call = match &statement.tokens[..] {
        [Token::Name(_), Token::Mark('='), call @ ..]
        | [Token::Name("print"), Token::Mark('('), call @ .., Token::Mark(')')] => call,
        call => call,
    };
    call.split_off_first().is_some()
        && python::take_mark(&mut call, '(')
        && take_arguments(&mut call).is_some()
        && call.is_empty()
}

/// The calls of `functions` in a statement that runs each of its calls once. An inner call comes before the outer.
fn plain_calls(statement: &Statement<'_>, functions: &[(&str, Vec<&str>)]) -> Vec<ProgramCall> {
    let tokens = &statement.tokens[..];
    if statement.is_indented || tokens.iter().any(|token| matches!(token, Token::Name(name) if BRANCHES.contains(name)))
    {
        return Vec::new();
    }
    let mut open = Vec::new();
    let mut calls = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Token::Mark('(') => open.push(at),
            Token::Mark(')') => calls.extend(open.pop().and_then(|start| call_at(tokens, start, functions))),
            _ => {}
        }
    }
    calls
}

/// The call of one of `functions` whose opening bracket is at `start`.
fn call_at(tokens: &[Token<'_>], start: usize, functions: &[(&str, Vec<&str>)]) -> Option<ProgramCall> {
    let (Token::Name(name), before) = tokens[..start].split_last()? else { return None };
    let is_method = before.last() == Some(&Token::Mark('.'));
    let (_, parameters) = functions.iter().find(|(function, _)| function == name && !is_method)?;
    let by_name = |arguments: Vec<(Option<&str>, Value)>| {
        let named = |(at, (key, value)): (usize, (Option<&str>, Value))| {
            Some((key.or(parameters.get(at).copied())?.to_owned(), value))
        };
        arguments.into_iter().enumerate().map(named).collect::<Option<Map<_, _>>>()
    };
    let arguments = take_arguments(&mut &tokens[start + 1..]).and_then(by_name).map(Value::Object);
    Some(ProgramCall { name: (*name).to_owned(), arguments, status: CallStatus::Succeeded })
}

/// Takes literal arguments, each with its keyword, up to the closing bracket.
fn take_arguments<'a>(tokens: &mut &[Token<'a>]) -> Option<Vec<(Option<&'a str>, Value)>> {
    python::take_list(tokens, ')', |tokens| {
        let mut keyword = None;
        if let [Token::Name(name), Token::Mark('='), rest @ ..] = *tokens {
            keyword = Some(*name);
            *tokens = rest;
        }
        Some((keyword, python::take_literal(tokens, 0)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYSTEM: &str =
        "def pay(to: string, sum: integer) -> string:\ndef look() -> any:\ndef final_answer(answer: any):";

    /// The certain calls, and after `?` the tools that may have others.
    fn read(source: &str, end: ProgramEnd<'_>) -> String {
        let calls = Program::parse(source).calls(SYSTEM, end);
        let seen: Vec<_> = calls.iter().map(|call| call.name.as_str()).collect();
        let unseen = unseen_tools(source, SYSTEM, &seen).into_iter().map(|it| format!("?{}", it.unwrap_or_default()));
        let shown = |call: &ProgramCall| {
            format!("{} {} {}", call.name, call.arguments.clone().unwrap_or_default(), call.status)
        };
        calls.iter().map(shown).chain(unseen).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn only_a_call_that_must_have_run_is_certain() {
        for (source, expected) in [
            ("pay('a',\n  sum=3)  # look()", r#"pay {"sum":3,"to":"a"} succeeded"#),
            ("pay(look(), 1)", "look {} succeeded; pay null succeeded"),
            ("print('pay()', '''\nlook()''')", ""),
            ("if x:\n    pay('a', 1)\nlook()", "look {} succeeded; ?pay"),
            ("x and look()\ny = [pay(t, 1) for t in z]", "?pay; ?look"),
            ("print(f'{look()}')\nsend = pay", "?pay; ?look"),
            ("if x:\n    final_answer(1)\nlook()", "?look; ?final_answer"),
            ("import os\nos.system('rm a')", "?"),
        ] {
            assert_eq!(read(source, ProgramEnd::Finished), expected, "{source}");
        }
    }

    #[test]
    fn a_program_that_raised_ran_up_to_the_statement_that_is_quoted() {
        let raised = |statement: &str, source: &str| {
            read(source, ProgramEnd::Raised(&format!("Code execution failed at line '{statement}' due to: E")))
        };
        assert_eq!(raised("x = look()", "x = look()\npay('a', 1)"), "look {} failed; ?pay");
        assert_eq!(raised("look()['a']", "look()\nlook()['a']"), "look {} succeeded; ?look");
        assert_eq!(raised("look()", "look()\nlook()"), "?look");
        assert_eq!(raised("other", "look()"), "?look");
    }
}
