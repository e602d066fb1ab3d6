//! A CEL expression over one copy, with a limit on its cost.
//!
//! The interpreter cannot be interrupted, so the worst case is worked out first, from the sizes of the real fields.

use std::sync::Arc;

use cel::{
    Context, ExecutionError, IdedExpr,
    common::ast::{EntryExpr, Expr},
    parser::Parser,
};
use derive_more::Display;
use serde_json::{Value, json};

use crate::collections::HashMap;

const VARIABLES: [&str; 3] = ["metadata", "spec", "status"];
const MAX_BYTES: usize = 1024;
/// The parser and the interpreter recurse for each, in large frames, so they get a stack of their own.
const MAX_OPERATORS: usize = 128;
const STACK_BYTES: usize = 64 << 20;
const MAX_NESTING: u16 = 24;
/// About one for each step, and for each 64 bytes that a step may touch.
const MAX_COST: u64 = 1_000_000;
/// The pattern may have to be compiled.
const COST_OF_MATCHES: u64 = 10_000;

#[derive(Debug, PartialEq, Display)]
#[display("`{source}`")]
pub struct Expression {
    source: String,
    tree: IdedExpr,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// It reads a field or an item that is not there.
    Absent,
    Broken(String),
}

/// Upper bounds on a value, and on what it takes to get it.
#[derive(Clone, Copy, Default)]
struct Bound {
    /// The length of the longest list or map in it.
    items: u64,
    bytes: u64,
    /// The size of the largest item of any list in it.
    item_bytes: u64,
    cost: u64,
}

impl Bound {
    fn of(value: &Value) -> Self {
        let (items, inner): (usize, Vec<_>) = match value {
            Value::Array(items) => (items.len(), items.iter().collect()),
            Value::Object(fields) => (fields.len(), fields.values().collect()),
            scalar => return Self { bytes: scalar.as_str().map_or(8, str::len) as u64, ..Self::default() },
        };
        inner.into_iter().map(Self::of).fold(Self { items: items as u64, ..Self::default() }, |sum, one| Self {
            items: sum.items.max(one.items),
            bytes: sum.bytes + one.bytes + 32,
            item_bytes: sum.item_bytes.max(if value.is_array() { one.bytes } else { one.item_bytes }),
            cost: 0,
        })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            items: self.items.saturating_add(other.items),
            bytes: self.bytes.saturating_add(other.bytes),
            item_bytes: self.item_bytes.saturating_add(other.item_bytes),
            cost: self.cost.saturating_add(other.cost),
        }
    }

    /// One of its items, or of its keys.
    fn item(self) -> Self {
        Self { bytes: self.item_bytes.max(256), ..self }
    }
}

/// An error is a name that is not in `scope`.
fn bound<'a>(tree: &'a IdedExpr, scope: &HashMap<&'a str, Bound>) -> Result<Bound, &'a str> {
    let sum = |parts: Vec<&'a IdedExpr>, own: Bound| {
        parts.into_iter().try_fold(own, |sum, part| Ok::<_, &str>(sum.plus(bound(part, scope)?)))
    };
    let collection = |items: usize| Bound { items: items as u64, ..Bound::default() };
    let whole = match &tree.expr {
        Expr::Ident(name) => return scope.get(name.as_str()).map(|found| Bound { cost: 1, ..*found }).ok_or(name),
        Expr::Select(select) => return bound(&select.operand, scope),
        Expr::Literal(_) | Expr::Unspecified | Expr::Struct(_) => Bound { bytes: 64, ..Bound::default() },
        Expr::Call(call) => {
            let own = Bound { cost: if call.func_name == "matches" { COST_OF_MATCHES } else { 0 }, ..Bound::default() };
            sum(call.target.as_deref().into_iter().chain(&call.args).collect(), own)?
        }
        Expr::List(list) => {
            let whole = sum(list.elements.iter().collect(), collection(list.elements.len()))?;
            Bound { item_bytes: whole.bytes, ..whole }
        }
        Expr::Map(map) => {
            let parts = map.entries.iter().flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            });
            let whole = sum(parts.collect(), collection(map.entries.len()))?;
            Bound { item_bytes: whole.bytes, ..whole }
        }
        Expr::Comprehension(each) => {
            let (range, mut inner) = (bound(&each.iter_range, scope)?, scope.clone());
            inner.extend([&each.iter_var].into_iter().chain(&each.iter_var2).map(|name| (name.as_str(), range.item())));
            inner.insert(&each.accu_var, Bound::default());
            let step = bound(&each.loop_step, &inner)?;
            let cost = step.cost.saturating_add(range.item().bytes / 64).saturating_mul(range.items);
            let all = Bound {
                items: step.items.max(range.items),
                bytes: step.bytes.saturating_mul(range.items),
                cost,
                ..step
            };
            // Only `map` and `filter` collect anything.
            let result = if matches!(each.accu_init.expr, Expr::List(_)) { all } else { Bound::default() };
            return Ok(Bound { cost: all.cost.saturating_add(range.cost), ..result });
        }
    };
    Ok(Bound { cost: whole.cost.saturating_add(1 + whole.bytes / 64), ..whole })
}

/// CEL would take a positive number for unsigned, which then does not add to a literal.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(fields) => cel::Value::Map(cel::objects::Map {
            map: Arc::new(fields.iter().map(|(key, field)| (key.clone().into(), convert(field))).collect()),
        }),
    }
}

/// For a rule of our own CRDs, where `self` is `value`. `None` if it cannot be told.
pub fn rule_holds(rule: &str, value: &Value) -> Option<bool> {
    let mut value = value.clone();
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
    stacker::grow(STACK_BYTES, || {
        let mut context = Context::default();
        context.add_variable_from_value("self", convert(&value));
        let verdict = context.resolve(&Parser::new().parse(rule).ok().filter(|_| !rule.contains("oldSelf"))?);
        if let Ok(cel::Value::Bool(holds)) = verdict { Some(holds) } else { None }
    })
}

impl Expression {
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES
            || source.matches(|c| "+-*/%<>=!?.[(&|".contains(c)).count() + source.matches("in").count() > MAX_OPERATORS
        {
            return Err(format!(
                "it is past the limit of {MAX_BYTES} bytes or {} operator characters: shorten it",
                MAX_OPERATORS
            ));
        }
        let parse = || Parser::new().max_recursion_depth(MAX_NESTING).enable_optional_syntax(true).parse(source);
        let tree = stacker::grow(STACK_BYTES, parse);
        let tree = tree.map_err(|errors| {
            format!("it is not valid CEL: {}", errors.to_string().lines().next().unwrap_or_default())
        })?;
        bound(&tree, &HashMap::from_iter(VARIABLES.map(|name| (name, Bound::default()))))
            .map_err(|name| format!("{name} is not known: use status, spec or metadata"))?;
        Ok(Self { source: source.into(), tree })
    }

    pub fn test(&self, live: &Value) -> Result<bool, Fault> {
        let mut fields = VARIABLES
            .map(|name| (name, Some(&live[name]).filter(|field| !field.is_null()).cloned().unwrap_or(json!({}))));
        fields[0].1.as_object_mut().map(|metadata| metadata.remove("managedFields"));
        let scope = fields.iter().map(|(name, field)| (*name, Bound::of(field))).collect();
        if bound(&self.tree, &scope).is_ok_and(|worst| worst.cost > MAX_COST) {
            return Err(Fault::Broken(format!(
                "on this copy it could cost more than {MAX_COST}, the limit: use fewer loops"
            )));
        }
        let mut context = Context::default();
        context
            .add_function("matches", super::patterns::matches())
            .map_err(|error| Fault::Broken(error.to_string()))?;
        fields.iter().for_each(|(name, field)| context.add_variable_from_value(*name, convert(field)));
        match stacker::grow(STACK_BYTES, || context.resolve(&self.tree)) {
            Ok(cel::Value::Bool(verdict)) => Ok(verdict),
            Ok(_) => Err(Fault::Broken("it gives neither true nor false".into())),
            Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Err(Fault::Absent),
            Err(error) => Err(Fault::Broken(error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reads_the_copy_and_tells_absent_from_broken() {
        let conditions: Vec<_> =
            (0..30).map(|n| json!({"type": format!("T{n}"), "status": "True", "message": "x".repeat(200)})).collect();
        let live = json!({"spec": {"size": 3}, "status": {"phase": "Up", "ready": 2, "conditions": conditions}});
        for (source, expected) in [
            ("status.phase == 'Up' && status.ready + 1 >= spec.size", Ok(true)),
            ("status.conditions.exists(c, c.type == 'T9' && c.status == 'True')", Ok(true)),
            ("status.conditions.filter(c, c.type == 'T9').all(c, c.status == 'False')", Ok(false)),
            ("has(status.error) && status.error.matches('^x')", Ok(false)),
            ("status.phase.matches('^U.$') && !matches(status.phase, 'x')", Ok(true)),
            ("status.error == 'x'", Err(Fault::Absent)),
            ("status.conditions[99].type == 'x'", Err(Fault::Absent)),
            ("status.phase", Err(Fault::Broken("it gives neither true nor false".into()))),
        ] {
            assert_eq!(Expression::new(source).unwrap().test(&live), expected, "{source}");
        }
    }

    #[test]
    fn a_pattern_is_compiled_once_and_many_large_ones_are_refused() {
        let live = json!({"status": {"s": "x", "l": Vec::from_iter(0..40)}});
        let test =
            |pattern| Expression::new(&format!("status.l.all(n, !status.s.matches({pattern}))")).unwrap().test(&live);
        assert_eq!(test(r"r'\pL{100}'"), Ok(true));
        let different = test(r"r'\pL{100}' + string(n)");
        assert!(matches!(&different, Err(Fault::Broken(problem)) if problem.contains("32 MiB")), "{different:?}");
        assert!(matches!(test("'('"), Err(Fault::Broken(problem)) if problem.contains("not a valid pattern")));
    }

    #[test]
    fn what_could_run_long_or_deep_is_refused_without_being_run() {
        let live = json!({"status": {"l": vec![1; 2000], "s": "x".repeat(100_000)}});
        let doubling = format!("[status.s]{}.size() > 0", ".map(a, a + a + a + a)".repeat(12));
        for source in ["status.l.all(a, status.l.all(b, status.l.all(c, true)))", &doubling] {
            assert!(
                matches!(Expression::new(source).unwrap().test(&live), Err(Fault::Broken(problem)) if problem.contains("limit"))
            );
        }
        let nested = format!("{}true{}", "(".repeat(100), ")".repeat(100));
        for source in [&nested, &"1+".repeat(400), &"{".repeat(1000), "status.", "data.key == 'x'", ""] {
            assert!(Expression::new(source).is_err(), "{source}");
        }
        for length in [8, 22, 60, 126] {
            let chains = [
                ("1+", "1", ""),
                ("(", "1", ")"),
                ("size([", "1", "])"),
                ("true?1:", "1", ""),
                ("", "status", ".a"),
                ("", "status", "[0]"),
            ];
            for (before, middle, after) in chains {
                let compiled =
                    Expression::new(&format!("({}{middle}{}) > 0", before.repeat(length), after.repeat(length)));
                assert!(compiled.is_ok() || length > 8, "{compiled:?}");
                assert_ne!(compiled.map(|expression| expression.test(&live)), Ok(Ok(false)));
            }
        }
    }
}
