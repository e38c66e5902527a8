//! CEL expressions: compiled once, checked for names, and run on just the values that they read.

mod analyse;
mod bind;
mod functions;

use std::sync::{Arc, OnceLock};

use cel::common::types::CelBool;
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, IdedExpr};
use serde_json::{Map, Value};

use self::analyse::Reads;
use super::error::{Checked, Fault};
use super::scope::View;
use super::{Extra, Scope};

/// Clones share one compiled form.
#[derive(Clone, Debug)]
pub struct Expr(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    source: String,
    program: OnceLock<Checked<Program>>,
}

#[derive(Debug)]
struct Program {
    tree: IdedExpr,
    reads: Reads,
    has_loops: bool,
}

impl Program {
    fn evaluate<'e, 'v>(
        &'e self,
        context: &'e Context<'_, 'v>,
    ) -> Result<CowVal<'e, 'v>, ExecutionError> {
        // Only `resolve` counts iterations, at the price of copying its result.
        match self.has_loops {
            true => cel::Value::resolve(&self.tree, context)?
                .try_into()
                .map(CowVal::Owned),
            false => cel::Value::resolve_val(&self.tree, context),
        }
    }
}

/// Its text holds no value from a request or response, so it can be logged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{expression}` could not be evaluated: {why}")]
pub struct EvalError {
    expression: String,
    why: String,
}

impl EvalError {
    pub(super) fn new(expression: &str, why: impl Into<String>) -> Self {
        Self {
            expression: expression.to_owned(),
            why: why.into(),
        }
    }
}

impl From<EvalError> for String {
    fn from(error: EvalError) -> Self {
        error.to_string()
    }
}

impl Expr {
    /// Compiles on first use.
    pub(super) fn new(source: &str) -> Self {
        Self(Arc::new(Inner {
            source: source.trim().to_owned(),
            program: OnceLock::new(),
        }))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn test(&self, scope: &Scope, extra: &Extra) -> Result<bool, EvalError> {
        self.test_in(scope.view(), extra)
    }

    /// An absent optional is null, a timestamp RFC 3339 text, a duration seconds, and bytes base64.
    /// The keys of a map are sorted.
    pub fn value(&self, scope: &Scope, extra: &Extra) -> Result<Value, EvalError> {
        self.value_with(scope, extra, None)
    }

    pub(super) fn value_with(
        &self,
        scope: &Scope,
        extra: &Extra,
        item: Option<&Value>,
    ) -> Result<Value, EvalError> {
        self.run(scope.view(), extra, item, bind::to_json)
    }

    pub(super) fn test_in(&self, view: View, extra: &Extra) -> Result<bool, EvalError> {
        self.run(view, extra, None, |result| {
            match result.downcast_ref::<CelBool>() {
                Some(flag) => Ok(*flag.inner()),
                None => Err(format!(
                    "it gives {}, not true or false",
                    result.get_type().name()
                )),
            }
        })
    }

    /// The values that it reads, by name, for telling a caller why it is false.
    pub(super) fn inputs(&self, scope: &Scope, extra: &Extra) -> Value {
        let mut inputs = Map::new();
        let variables = self
            .program()
            .map_or(&[][..], |program| &program.reads.fields);
        // Headers hold credentials.
        for (name, reads) in variables.iter().filter(|(name, _)| name != "headers") {
            let bound = bind::variable(name, reads, scope.view(), extra, None);
            let mut value = bound
                .and_then(|bound| bind::to_json(&*bound))
                .unwrap_or_default();
            for field in scope.tool().hidden_fields() {
                field.hide(name, &mut value);
            }
            for steps in reads.leaves() {
                let leaf = steps.iter().fold(&value, |value, step| &value[step]);
                let shown = match leaf.to_string().len() {
                    size @ MAX_SHOWN.. => format!("({size} bytes)").into(),
                    _ => leaf.clone(),
                };
                inputs.insert(
                    steps
                        .iter()
                        .fold(name.clone(), |name, step| name + "." + step),
                    shown,
                );
            }
        }
        inputs.into()
    }

    /// Whether it may depend on the value at `path`.
    pub(super) fn reads(&self, path: &[&str]) -> bool {
        self.program()
            .is_ok_and(|program| program.reads.touches(path))
    }

    /// Whether it spells out `path`.
    pub(super) fn names(&self, path: &[&str]) -> bool {
        self.program()
            .is_ok_and(|program| program.reads.at(path).is_some())
    }

    /// Compiles it, and checks that it reads only `variables` and `captures`.
    pub(super) fn check(&self, variables: &[&str], captures: &[&str]) -> Checked<()> {
        self.program()
            .map_err(Clone::clone)?
            .reads
            .check(variables, captures)
    }

    pub(super) fn failure(&self, why: impl Into<String>) -> EvalError {
        EvalError::new(&self.0.source, why)
    }

    fn program(&self) -> Result<&Program, &Fault> {
        self.0
            .program
            .get_or_init(|| compile(&self.0.source))
            .as_ref()
    }

    fn run<T>(
        &self,
        view: View,
        extra: &Extra,
        item: Option<&Value>,
        convert: impl FnOnce(&dyn Val) -> Result<T, String>,
    ) -> Result<T, EvalError> {
        let program = self
            .program()
            .map_err(|fault| self.failure(&fault.message))?;
        let mut context = Context::with_env(functions::environment());
        // A variable that cannot be read is an error only if evaluation gets to it.
        let mut unreadable = None;
        for (name, reads) in &program.reads.fields {
            match bind::variable(name, reads, view, extra, item) {
                Ok(value) => context.add_variable_as_val(name, value),
                Err(why) => unreadable = Some(why),
            }
        }
        let result = match (program.evaluate(&context), unreadable) {
            (Ok(result), _) => convert(&*result),
            (Err(ExecutionError::UndeclaredReference(_)), Some(why)) => Err(why),
            (Err(error), _) => Err(describe(&error, self.source())),
        };
        result.map_err(|why| self.failure(why))
    }
}

fn compile(source: &str) -> Checked<Program> {
    if source.len() > MAX_SOURCE {
        return Err(Fault::new(
            "the expression is over 4,096 bytes",
            "split it into several rules",
        ));
    }
    let parse = || {
        let parser = functions::environment()
            .parser()
            .max_recursion_depth(analyse::MAX_DEPTH);
        let tree = parser.parse(source).map_err(|errors| {
            let first = errors.errors.first().map(|error| (error.pos.1, &error.msg));
            let (column, message) = first.map_or((1, ""), |(column, message)| (column, message));
            let message = message.split(" expecting {").next().unwrap_or(message);
            let remedy = "write CEL, such as `has(body.a) && body.a == \"text\"`";
            Fault::new(
                format!("`{source}` does not parse, at character {column}: {message}"),
                remedy,
            )
        })?;
        analyse::prepare(tree)
    };
    // The parser recurses through very large frames.
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new()
            .stack_size(64 << 20)
            .spawn_scoped(threads, parse);
        let parsed = thread.ok().and_then(|thread| thread.join().ok());
        parsed.unwrap_or_else(|| {
            Err(Fault::new(
                "the expression could not be compiled",
                "simplify it",
            ))
        })
    })
}

/// The library's own texts quote values, which may be credentials or card numbers.
fn describe(error: &ExecutionError, source: &str) -> String {
    match error {
        ExecutionError::NoSuchKey(key) if source.contains(key.as_str()) => {
            format!("there is no field `{key}`")
        }
        ExecutionError::NoSuchKey(_) => "a map lacks the key that is looked up in it".into(),
        ExecutionError::FunctionError { function, message } if function.starts_with('@') => {
            message.clone()
        }
        ExecutionError::FunctionError { function, .. } => {
            format!("`{function}` cannot take that value")
        }
        ExecutionError::NoSuchOverload(call) => {
            let function = call.function().trim_matches('_');
            format!(
                "`{function}` does not apply to {}",
                call.argument_types().join(" and ")
            )
        }
        ExecutionError::UnexpectedType { got, want } => format!("it needs {want} and has {got}"),
        ExecutionError::IndexOutOfBounds(_) => "an index is past the end of a list".into(),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "it divides by zero".into()
        }
        ExecutionError::Overflow(..) => "a number overflows".into(),
        ExecutionError::IterationBudgetExceeded { .. } => error.to_string(),
        _ => "a value has the wrong type".into(),
    }
}

const MAX_SOURCE: usize = 4096;
const MAX_SHOWN: usize = 1024;
