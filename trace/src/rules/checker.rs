//! Type-checking an expression when it is loaded, so that a typo is an error even if no session would evaluate it.
//!
//! The `cel` crate has no checker. This one knows the operators, the macros and the functions in [`FUNCTIONS`].

use std::collections::{BTreeSet, HashMap};

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op};
use regex::Regex;

use super::fields::fields;
use super::functions::HAS_MEMBER;
use super::kind::Kind;
use super::mentions::{Argument, Mentions, Scalar, ToolTest};
use super::types::Type;
use super::unknown;

/// Calls to `matches` are renamed to this, because the crate's own function compiles its pattern at every call.
pub(super) const MATCHES: &str = "matchesCompiled";
const FUNCTIONS: [&str; 18] = [
    "matches",
    "contains",
    "startsWith",
    "endsWith",
    "lower",
    "lowerAscii",
    "size",
    "sum",
    "int",
    "double",
    "string",
    "has",
    "all",
    "exists",
    "exists_one",
    "existsOne",
    "filter",
    "map",
];

/// What is wrong, and the id of the part of the expression that has it.
pub(super) struct Mistake(pub(super) u64, pub(super) String);

type Checked<T = Type> = Result<T, Mistake>;

#[derive(Default)]
pub(super) struct Checker {
    /// The variables in scope, the innermost last.
    scope: Vec<(String, Type)>,
    /// Each macro's variable, the innermost last, with the texts of the list that it runs over if that is written out.
    listed: Vec<(String, Vec<String>)>,
    /// How many of the variables in `scope` the rule provides. Macros such as `all` introduce the rest.
    given: usize,
    /// The provided variables that the expression uses.
    pub(super) used: BTreeSet<Kind>,
    /// The chains of fields that it reads from them, such as `call.turn.tokens`.
    pub(super) paths: Vec<Vec<String>>,
    pub(super) patterns: HashMap<String, Regex>,
    pub(super) mentions: Mentions,
}

impl Checker {
    /// Checks that `expression` is a condition on `variables`.
    pub(super) fn condition(expression: &mut IdedExpr, variables: &[Kind]) -> Checked<Self> {
        let scope = variables.iter().map(|kind| (kind.to_string(), Type::Object(*kind))).collect();
        let mut checker = Self { scope, given: variables.len(), ..Self::default() };
        checker.expect(expression, &Type::Bool)?;
        checker.mentions.only_tools = only_tools(expression);
        Ok(checker)
    }

    fn expect(&mut self, expression: &mut IdedExpr, wanted: &Type) -> Checked {
        let found = self.check(expression)?;
        if found.fits(wanted) {
            return Ok(found);
        }
        Err(Mistake(expression.id, format!("{} is {found}, where {wanted} is needed", named(expression))))
    }

    fn check(&mut self, expression: &mut IdedExpr) -> Checked {
        let found = self.type_of(expression)?;
        if let Expr::Select(select) = &mut expression.expr
            && select.test
        {
            let name = Expr::Literal(LiteralValue::String(select.field.clone().into()));
            let args = vec![IdedExpr { id: expression.id, expr: name }];
            let target = Some(std::mem::take(&mut select.operand));
            expression.expr = Expr::Call(CallExpr { func_name: HAS_MEMBER.into(), target, args });
        }
        Ok(found)
    }

    fn type_of(&mut self, expression: &mut IdedExpr) -> Checked {
        let id = expression.id;
        let given = |name: &String| self.scope.iter().rposition(|it| it.0 == *name).is_some_and(|at| at < self.given);
        if let Some(path) = path(expression).filter(|path| path.len() > 1 && given(&path[0]))
            && !self.paths.iter().any(|known| known.starts_with(&path))
        {
            self.paths.push(path);
        }
        match &mut expression.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Ok(Type::Bool),
            Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Ok(Type::Number),
            Expr::Literal(LiteralValue::String(_)) => Ok(Type::Text),
            Expr::Literal(LiteralValue::Null) => Ok(Type::Null),
            Expr::Ident(name) => self.variable(id, name),
            Expr::Select(select) => match self.check(&mut select.operand)? {
                Type::Any => Ok(if select.test { Type::Bool } else { Type::Any }),
                Type::Argument(parent) => {
                    let member = self.member(&parent, &select.field);
                    Ok(if select.test { Type::Bool } else { member })
                }
                Type::Object(kind) => {
                    let fields = fields(kind);
                    let name = &select.field;
                    let missing = || unknown(&format!("field of {kind}"), name, fields.iter().map(|field| field.0));
                    let field = fields.iter().find(|field| field.0 == name).ok_or_else(|| Mistake(id, missing()))?;
                    let always = || Mistake(id, format!("`has` is always true of `{name}`; test it with `!= null`"));
                    match &field.1 {
                        _ if select.test => Err(always()),
                        Type::Argument(root) => {
                            let is_of_subject = self.is_subject(&select.operand);
                            Ok(Type::Argument(Argument { path: root.path.clone(), is_of_subject }))
                        }
                        other => Ok(other.clone()),
                    }
                }
                other => {
                    Err(Mistake(id, format!("{} is {other}, which has no `{}`", named(&select.operand), select.field)))
                }
            },
            Expr::List(list) => {
                let types = list.elements.iter_mut().map(|it| self.check(it)).collect::<Checked<Vec<_>>>()?;
                let common = types.first().filter(|first| types.iter().all(|it| it.fits(first)));
                Ok(Type::List(common.cloned().unwrap_or(Type::Any).into()))
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.check(&mut entry.key)?;
                        self.check(&mut entry.value)?;
                    }
                }
                Ok(Type::Any)
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Call(call) if call.func_name.starts_with(char::is_alphabetic) => self.function(id, call),
            Expr::Call(call) => self.operator(id, call),
            Expr::Literal(LiteralValue::Bytes(_)) | Expr::Struct(_) | Expr::Unspecified => {
                Err(Mistake(id, "rules have no bytes and no messages".into()))
            }
        }
    }

    fn variable(&mut self, id: u64, name: &str) -> Checked {
        let Some(at) = self.scope.iter().rposition(|(known, _)| known == name) else {
            let names = self.scope.iter().map(|(name, _)| name.as_str()).filter(|name| !name.starts_with('@'));
            let owner = match self.scope.first() {
                Some((subject, Type::Object(kind))) if fields(*kind).iter().any(|(field, _)| *field == name) => {
                    Some(format!("`{name}` is no variable here; write `{subject}.{name}`"))
                }
                _ => None,
            };
            return Err(Mistake(id, owner.unwrap_or_else(|| unknown("variable", name, names))));
        };
        if let (Type::Object(kind), true) = (&self.scope[at].1, at < self.given) {
            self.used.insert(*kind);
        }
        Ok(self.scope[at].1.clone())
    }

    fn comprehension(&mut self, parts: &mut ComprehensionExpr) -> Checked {
        let element = self.expect(&mut parts.iter_range, &Type::List(Type::Any.into()))?.element();
        let start = self.check(&mut parts.accu_init)?;
        let outer = self.scope.len();
        let listed = if let Expr::List(list) = &parts.iter_range.expr { &list.elements[..] } else { &[] };
        self.listed.push((parts.iter_var.clone(), listed.iter().filter_map(literal).map(str::to_owned).collect()));
        self.scope.extend([(parts.iter_var.clone(), element), (parts.accu_var.clone(), start)]);
        // Only the loop's step shows the element type of a list that starts empty.
        self.scope[outer + 1].1 = self.check(&mut parts.loop_step)?;
        let result = self.check(&mut parts.result);
        self.scope.truncate(outer);
        self.listed.pop();
        result
    }

    fn operator(&mut self, id: u64, call: &mut CallExpr) -> Checked {
        match (call.func_name.as_str(), call.args.as_mut_slice()) {
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, operands) => {
                operands.iter_mut().try_fold(Type::Bool, |_, it| self.expect(it, &Type::Bool).map(|_| Type::Bool))
            }
            (op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO | op::NEGATE, operands) => {
                operands.iter_mut().try_fold(Type::Number, |_, it| self.expect(it, &Type::Number).map(Type::derived))
            }
            (op::CONDITIONAL, [condition, then, otherwise]) => {
                self.expect(condition, &Type::Bool)?;
                let first = self.check(then)?;
                self.expect(otherwise, &first)?;
                Ok(first.derived())
            }
            (op::ADD, [left, right]) => {
                let first = self.check(left)?;
                match self.expect(right, &first)? {
                    Type::Bool | Type::Null | Type::Object(_) => Err(Mistake(id, format!("`+` cannot add {first}"))),
                    second => Ok(second.derived()),
                }
            }
            (op::EQUALS | op::NOT_EQUALS, [left, right]) => {
                let types = (self.check(left)?, self.check(right)?);
                comparable(id, &types.0, &types.1)?;
                self.note_comparison(&types.0, &types.1, right);
                self.note_comparison(&types.1, &types.0, left);
                known_word(&types.0, right).and(known_word(&types.1, left)).map(|()| Type::Bool)
            }
            (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [left, right]) => {
                let first = self.check(left)?;
                if !first.fits(&Type::Number) && !first.fits(&Type::Text) {
                    return Err(Mistake(id, format!("{} is {first}, which has no order", named(left))));
                }
                let second = self.expect(right, &first)?;
                for (side, other, written) in [(&first, &second, &*right), (&second, &first, &*left)] {
                    if let Type::Argument(_) = side {
                        self.note_comparison(side, other, written);
                    }
                }
                Ok(Type::Bool)
            }
            (op::IN, [item, list]) => self.membership(id, item, list),
            (op::INDEX, [container, index]) => self.index(container, index),
            (name, _) => Err(Mistake(id, unknown("function", name, FUNCTIONS))),
        }
    }

    fn function(&mut self, id: u64, call: &mut CallExpr) -> Checked {
        let name = call.func_name.clone();
        let is_method = call.target.is_some();
        let mut arguments: Vec<_> = call.target.as_deref_mut().into_iter().chain(&mut call.args).collect();
        match (name.as_str(), arguments.as_mut_slice()) {
            ("contains" | "startsWith" | "endsWith", [text, part]) if is_method => {
                let text = self.expect(text, &Type::Text)?;
                self.expect(part, &Type::Text)?;
                same_case(&text, part)?;
                self.note_search(&name, &text, part);
                Ok(Type::Bool)
            }
            ("matches", [text, pattern]) if is_method => {
                let text = self.expect(text, &Type::Text)?;
                self.pattern(pattern)?;
                self.note_search(&name, &text, pattern);
                call.func_name = MATCHES.into();
                Ok(Type::Bool)
            }
            ("lower" | "lowerAscii", [text]) => {
                self.expect(text, &Type::Text)?;
                Ok(if name == "lower" { Type::Lowered } else { Type::Text })
            }
            ("sum", [terms]) => match self.expect(terms, &Type::List(Type::Any.into()))?.element() {
                element if element.fits(&Type::Number) => Ok(Type::Number),
                other => Err(Mistake(id, format!("`sum` cannot add {other}; write `LIST.map(x, NUMBER).sum()`"))),
            },
            ("size", [sized]) => match self.check(sized)? {
                sized if sized.fits(&Type::Text) || matches!(sized, Type::List(_)) => Ok(Type::Number),
                other => Err(Mistake(id, format!("{} is {other}, which has no size", named(sized)))),
            },
            ("int" | "double" | "string", [value]) if !is_method => match self.check(value)? {
                other @ (Type::List(_) | Type::Object(_) | Type::Null) => {
                    Err(Mistake(id, format!("`{name}` cannot convert {other}")))
                }
                _ => Ok(if name == "string" { Type::Text } else { Type::Number }),
            },
            ("contains" | "startsWith" | "endsWith" | "matches", _) => {
                Err(Mistake(id, format!("write `TEXT.{name}(TEXT)`")))
            }
            ("lower" | "lowerAscii", _) => Err(Mistake(id, format!("write `TEXT.{name}()`"))),
            ("sum", _) => Err(Mistake(id, "write `LIST.map(x, NUMBER).sum()`".into())),
            ("size" | "int" | "double" | "string" | "has", _) => Err(Mistake(id, format!("write `{name}(VALUE)`"))),
            _ if FUNCTIONS.contains(&name.as_str()) => Err(Mistake(id, format!("write `LIST.{name}(x, EXPRESSION)`"))),
            _ => Err(Mistake(id, unknown("function", &name, FUNCTIONS))),
        }
    }

    /// Checks `item in list`.
    fn membership(&mut self, id: u64, item: &mut IdedExpr, list: &mut IdedExpr) -> Checked {
        let item_type = self.check(item)?;
        if let Expr::List(written) = &mut list.expr {
            for element in &mut written.elements {
                let element_type = self.check(element)?;
                comparable(id, &item_type, &element_type)?;
                known_word(&item_type, element)?;
                self.note_comparison(&item_type, &element_type, element);
            }
            return Ok(Type::Bool);
        }
        let list_type = self.expect(list, &Type::List(Type::Any.into()))?;
        // In an object, `in` looks for a key.
        if let Expr::Map(written) = &list.expr {
            for entry in &written.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr {
                    self.note_comparison(&item_type, &Type::Text, &entry.key);
                }
            }
        }
        if let (Type::Argument(parent), Some(key)) = (&list_type, literal(item)) {
            self.member(parent, key);
        }
        let element_type = list_type.element();
        comparable(id, &item_type, &element_type)?;
        known_word(&element_type, item)?;
        self.note_comparison(&element_type, &item_type, item);
        Ok(Type::Bool)
    }

    /// Checks `container[index]`.
    fn index(&mut self, container: &mut IdedExpr, index: &mut IdedExpr) -> Checked {
        let container = self.expect(container, &Type::List(Type::Any.into()))?;
        let index_type = self.expect(index, if let Type::List(_) = container { &Type::Number } else { &Type::Any })?;
        Ok(match (&container, literal(index)) {
            (Type::Argument(parent), Some(key)) => self.member(parent, key),
            (Type::Argument(_), None) if index_type != Type::Number => Type::Any,
            _ => container.element(),
        })
    }

    /// Whether `expression` is a variable that the rule provides.
    fn is_subject(&self, expression: &IdedExpr) -> bool {
        let Expr::Ident(name) = &expression.expr else { return false };
        self.scope.iter().rposition(|(known, _)| known == name).is_some_and(|at| at < self.given)
    }

    /// Notes that the condition names `key` among the arguments at `parent`, and gives the type of its value.
    fn member(&mut self, parent: &Argument, key: &str) -> Type {
        let member = parent.child(key);
        self.mentions.arguments.push(member.clone());
        Type::Argument(member)
    }

    /// Notes a comparison of a tool's name or an argument with `written`, whose type is `other`.
    fn note_comparison(&mut self, side: &Type, other: &Type, written: &IdedExpr) {
        let scalar = match other {
            Type::Bool => Scalar::Bool,
            Type::Number => Scalar::Number,
            Type::Text | Type::Word(_) | Type::Lowered | Type::Tool => {
                literal(written).map_or(Scalar::Text, Scalar::of_text)
            }
            _ => return,
        };
        match side {
            Type::Tool => {
                let names = self.texts(written);
                self.mentions.tools.extend(names.iter().map(|name| ToolTest::equals(name)));
            }
            Type::Argument(argument) => self.mentions.comparisons.push((argument.clone(), scalar)),
            _ => {}
        }
    }

    /// Notes that the text function `function` looks for `part` in a tool's name.
    fn note_search(&mut self, function: &str, text: &Type, part: &IdedExpr) {
        let parts = if *text == Type::Tool { self.texts(part) } else { Vec::new() };
        self.mentions.tools.extend(parts.iter().filter_map(|part| ToolTest::by_function(function, part)));
    }

    /// The texts that `expression` is known to stand for: a literal, or a variable that runs over a list of them.
    fn texts(&self, expression: &IdedExpr) -> Vec<String> {
        let Expr::Ident(name) = &expression.expr else { return Vec::from_iter(literal(expression).map(str::to_owned)) };
        self.listed.iter().rfind(|(variable, _)| variable == name).map(|(_, texts)| texts.clone()).unwrap_or_default()
    }

    fn pattern(&mut self, pattern: &IdedExpr) -> Checked<()> {
        let Expr::Literal(LiteralValue::String(text)) = &pattern.expr else {
            return Err(Mistake(pattern.id, "the pattern of `matches` must be written out in quotes".into()));
        };
        let text = text.inner();
        // Both TOML and CEL read `\b` as a backspace, so such a pattern would never match and its rule always hold.
        if text.contains('\u{8}') {
            let fix = r"`\b` became a backspace; write the pattern as r'...' inside TOML's ''' quotes";
            return Err(Mistake(pattern.id, fix.into()));
        }
        let regex = Regex::new(text).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Mistake(pattern.id, format!("`{text}` is not a regular expression: {cause}"))
        })?;
        self.patterns.insert(text.to_owned(), regex);
        Ok(())
    }
}

fn comparable(id: u64, left: &Type, right: &Type) -> Checked<()> {
    match (left, right) {
        (Type::Null, _) | (_, Type::Null) => Ok(()),
        (Type::Object(_), _) | (_, Type::Object(_)) => {
            Err(Mistake(id, format!("{left} cannot be compared with {right}; compare a field, such as `seq`")))
        }
        _ if left.fits(right) => Ok(()),
        _ => Err(Mistake(id, format!("{left} is never equal to {right}"))),
    }
}

/// If `field` holds only certain words and `other` is a string literal, checks that it is one of those words.
fn known_word(field: &Type, other: &IdedExpr) -> Checked<()> {
    match (field, &other.expr) {
        (Type::Word(words), Expr::Literal(LiteralValue::String(word))) if !words.contains(&word.inner()) => {
            Err(Mistake(other.id, unknown("value", word.inner(), words.iter().copied())))
        }
        _ => same_case(field, other),
    }
}

/// If `text` is in lower case and `other` is a string literal, checks that the literal is too.
fn same_case(text: &Type, other: &IdedExpr) -> Checked<()> {
    match literal(other).filter(|written| *text == Type::Lowered && *written != written.to_lowercase()) {
        Some(written) => {
            let fix = written.to_lowercase();
            Err(Mistake(other.id, format!("text in lower case never has `{written}`; write `{fix}`")))
        }
        None => Ok(()),
    }
}

fn literal(expression: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr { Some(text.inner()) } else { None }
}

/// The names of which `call.name` must be one for `condition` to be true. Empty if the condition does not say.
fn only_tools(condition: &IdedExpr) -> Vec<String> {
    let Expr::Call(call) = &condition.expr else { return Vec::new() };
    let is_name = |side: &IdedExpr| path(side).is_some_and(|path| path == ["call", "name"]);
    let names = |written: &[IdedExpr]| {
        written.iter().map(|name| literal(name).map(str::to_owned)).collect::<Option<_>>().unwrap_or_default()
    };
    match (call.func_name.as_str(), call.args.as_slice()) {
        (op::LOGICAL_AND, parts) => parts.iter().map(only_tools).find(|names| !names.is_empty()).unwrap_or_default(),
        (op::LOGICAL_OR, parts) => {
            let each: Vec<_> = parts.iter().map(only_tools).collect();
            if each.iter().any(Vec::is_empty) { Vec::new() } else { each.concat() }
        }
        (op::EQUALS, [name, other] | [other, name]) if is_name(name) => names(std::slice::from_ref(other)),
        (op::IN, [name, IdedExpr { expr: Expr::List(list), .. }]) if is_name(name) => names(&list.elements),
        _ => Vec::new(),
    }
}

/// The names in `a.b.c`.
pub(super) fn path(expression: &IdedExpr) -> Option<Vec<String>> {
    match &expression.expr {
        Expr::Ident(name) => Some(vec![name.clone()]),
        Expr::Select(select) => Some([path(&select.operand)?, vec![select.field.clone()]].concat()),
        _ => None,
    }
}

fn named(expression: &IdedExpr) -> String {
    path(expression).map_or_else(|| "this".into(), |path| format!("`{}`", path.join(".")))
}
