//! One pass over a parsed expression: it finds what is read, refuses unknown functions, makes
//! comparisons strict, and gives loops over maps an order.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::Program;
use super::functions::{self, EQUAL, IN, IN_ORDER, MATCHES, NOT_EQUAL};
use crate::policy::error::{Checked, Fault, require};

/// The parts of a value that an expression reads. At the root, the fields are variables.
#[derive(Debug, Default)]
pub(super) struct Reads {
    pub(super) whole: bool,
    pub(super) fields: Vec<(String, Reads)>,
}

impl Reads {
    pub(super) const WHOLE: &Self = &Self {
        whole: true,
        fields: Vec::new(),
    };

    /// What is read of one field, if anything.
    pub(super) fn of(&self, name: &str) -> Option<&Self> {
        if self.whole {
            Some(Self::WHOLE)
        } else {
            self.at(&[name])
        }
    }

    pub(super) fn touches(&self, path: &[&str]) -> bool {
        path.iter()
            .try_fold(self, |reads, step| reads.of(step))
            .is_some()
    }

    pub(super) fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |reads, step| {
            reads
                .fields
                .iter()
                .find(|(name, _)| name == step)
                .map(|(_, inner)| inner)
        })
    }

    pub(super) fn leaves(&self) -> Vec<Vec<&str>> {
        if self.whole {
            return vec![Vec::new()];
        }
        let fields = self.fields.iter();
        fields
            .flat_map(|(name, inner)| {
                inner
                    .leaves()
                    .into_iter()
                    .map(|rest| [vec![&**name], rest].concat())
            })
            .collect()
    }

    /// `variables` may also allow one field of a variable, as in `op.key`.
    pub(super) fn check(&self, variables: &[&str], captures: &[&str]) -> Checked<()> {
        for (name, reads) in &self.fields {
            let known: &[&str] = match name.as_str() {
                "op" if variables.contains(&"op.key") => &["key"],
                name if !variables.contains(&name) => return Err(unavailable(name, variables)),
                "op" => &["key", "first_sent", "resent"],
                "response" => &["status", "headers", "body", "text"],
                "path" => captures,
                _ => continue,
            };
            if let Some((field, _)) = reads
                .fields
                .iter()
                .find(|(field, _)| !known.contains(&&**field))
            {
                return Err(Fault::unknown(&format!("field of `{name}`"), field, known));
            }
        }
        let headers = [self.at(&["headers"]), self.at(&["response", "headers"])];
        for (name, _) in headers
            .into_iter()
            .flatten()
            .flat_map(|reads| &reads.fields)
        {
            let lower = name.to_ascii_lowercase();
            require(
                *name == lower,
                "header names are in lower case",
                &format!("write `{lower}`"),
            )?;
        }
        Ok(())
    }

    fn add(&mut self, path: &[&str]) {
        let Some((step, rest)) = path.split_first() else {
            self.whole = true;
            return;
        };
        let at = self
            .fields
            .iter()
            .position(|(name, _)| name == step)
            .unwrap_or_else(|| {
                self.fields.push(((*step).to_owned(), Self::default()));
                self.fields.len() - 1
            });
        self.fields[at].1.add(rest);
    }
}

fn unavailable(name: &str, variables: &[&str]) -> Fault {
    match name {
        "now" | "op" | "response" | "item" => Fault::new(
            format!("`{name}` is not available here"),
            format!("use only: {}", variables.join(", ")),
        ),
        _ => Fault::unknown("variable", name, variables),
    }
}

pub(super) fn prepare(mut tree: IdedExpr) -> Checked<Program> {
    let mut walk = Walk::default();
    walk.visit(&mut tree, 0)?;
    Ok(Program {
        tree,
        reads: walk.reads,
        has_loops: walk.has_loops,
    })
}

#[derive(Default)]
struct Walk {
    reads: Reads,
    has_loops: bool,
    /// The variables of the enclosing comprehensions.
    locals: Vec<String>,
}

impl Walk {
    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Checked<()> {
        let path = path(&node.expr);
        let too_deep = usize::from(depth) + path.as_ref().map_or(0, Vec::len) > MAX_DEPTH.into();
        require(
            !too_deep,
            "the expression is nested over 32 deep",
            "split it into several rules",
        )?;
        if let Some(path) = path {
            if !self.locals.iter().any(|local| local == path[0]) && !TYPES.contains(&path[0]) {
                self.reads.add(&path);
            }
            return Ok(());
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Literal(_) | Expr::Ident(_) => Ok(()),
            Expr::Select(select) => self.visit(&mut select.operand, depth),
            Expr::List(list) => list
                .elements
                .iter_mut()
                .try_for_each(|item| self.visit(item, depth)),
            Expr::Map(map) => map
                .entries
                .iter_mut()
                .try_for_each(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => {
                        self.visit(&mut entry.key, depth)?;
                        self.visit(&mut entry.value, depth)
                    }
                    EntryExpr::StructField(_) => Err(no_messages()),
                }),
            Expr::Call(call) => {
                resolve(call)?;
                let mut operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
                operands.try_for_each(|operand| self.visit(operand, depth))
            }
            Expr::Comprehension(fold) => {
                self.has_loops = true;
                self.visit(&mut fold.iter_range, depth)?;
                fold.iter_range.expr = Expr::Call(CallExpr {
                    func_name: IN_ORDER.into(),
                    target: None,
                    args: vec![std::mem::take(&mut fold.iter_range)],
                });
                self.visit(&mut fold.accu_init, depth)?;
                let outer = self.locals.len();
                self.locals
                    .extend([fold.iter_var.clone(), fold.accu_var.clone()]);
                self.locals.extend(fold.iter_var2.clone());
                for part in [&mut fold.loop_cond, &mut fold.loop_step, &mut fold.result] {
                    self.visit(part, depth)?;
                }
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err(no_messages()),
        }
    }
}

fn no_messages() -> Fault {
    Fault::new(
        "there are no message types",
        "write a map, such as `{\"id\": item.id}`",
    )
}

/// The names in a chain such as `body.a.?b["c"]`, root first.
fn path(expr: &Expr) -> Option<Vec<&str>> {
    let (operand, step) = match expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                (operand, text(key)?)
            }
            _ => return None,
        },
        _ => return None,
    };
    let mut path = path(&operand.expr)?;
    path.push(step);
    Some(path)
}

fn text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn resolve(call: &mut CallExpr) -> Checked<()> {
    let environment = functions::environment();
    if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) {
        let name = format!("{namespace}.{}", call.func_name);
        if environment.function(&name).is_some() {
            (call.func_name, call.target) = (name, None);
        }
    }
    match call.func_name.as_str() {
        operators::EQUALS => call.func_name = EQUAL.into(),
        operators::NOT_EQUALS => call.func_name = NOT_EQUAL.into(),
        operators::IN => call.func_name = IN.into(),
        "matches" => {
            if let Some(pattern) = call.args.last().and_then(text) {
                functions::add_pattern(pattern)?;
                call.args
                    .splice(..0, call.target.take().map(|target| *target));
                call.func_name = MATCHES.into();
            }
        }
        operator
            if operator.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.') => {}
        name if environment.function(name).is_some() => {}
        name => return Err(Fault::unknown("function", name, &functions::COMMON)),
    }
    Ok(())
}

const TYPES: [&str; 10] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
];
/// Evaluation recurses on the caller's stack.
pub(super) const MAX_DEPTH: u16 = 32;
