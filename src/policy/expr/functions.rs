//! The one CEL environment, with the functions that are added to the standard ones.

use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::traits::Container;
use cel::common::types::{
    CelBool, CelList, CelMap, CelOptional, CelString, DYN_TYPE, Kind, STRING_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, RuntimeOptions, extensions};
use foldhash::HashMap;
use parking_lot::RwLock;
use regex::Regex;

use super::analyse::Reads;
use super::bind;
use crate::message::parse_json;
use crate::policy::error::{Checked, Fault};

pub(super) fn environment() -> Arc<Env> {
    // The declarations are fixed, and a test calls each of them.
    static ENVIRONMENT: LazyLock<Arc<Env>> =
        LazyLock::new(|| Arc::new(build().unwrap_or_default()));
    ENVIRONMENT.clone()
}

fn build() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::encoders)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::math)?;
    env.add_extension(extensions::bindings)?;
    let comparisons: [(&str, Function); 4] = [
        (MATCHES, matches),
        (EQUAL, |args| answer(equal(&*args[0], &*args[1]))),
        (NOT_EQUAL, |args| {
            answer(equal(&*args[0], &*args[1]).map(|equal| !equal))
        }),
        (IN, |args| answer(contains(&*args[1], &*args[0]))),
    ];
    for (name, function) in comparisons {
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function)?;
    }
    env.add_overload(IN_ORDER, IN_ORDER, vec![DYN_TYPE], in_order)?;
    env.add_overload("json.decode", "json.decode", vec![STRING_TYPE], decode)?;
    env.add_overload("json.encode", "json.encode", vec![DYN_TYPE], encode)?;
    Ok(env)
}

/// The library's `matches` compiles its pattern on every call. Those written out in a policy are
/// compiled once, here, so that this holds no more than the policies do.
static PATTERNS: LazyLock<RwLock<HashMap<String, Regex>>> = LazyLock::new(RwLock::default);

pub(super) fn add_pattern(pattern: &str) -> Checked<()> {
    let regex = Regex::new(pattern).map_err(|_| {
        let remedy = "use RE2 syntax, which has no look-around or back-references";
        Fault::new(format!("`{pattern}` is not a regular expression"), remedy)
    })?;
    PATTERNS.write().entry(pattern.to_owned()).or_insert(regex);
    Ok(())
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let text = |at: usize| args[at].downcast_ref::<CelString>().map(CelString::inner);
    let found = || Some(PATTERNS.read().get(text(1)?)?.is_match(text(0)?));
    answer(found().ok_or_else(|| "`matches` needs text".into()))
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn answer<'b, 'v>(result: Result<bool, String>) -> Outcome<'b, 'v> {
    match result {
        Ok(flag) => Ok(CowVal::owned(CelBool::from(flag))),
        Err(why) => Err(ExecutionError::function_error(EQUAL, why)),
    }
}

/// In CEL `"60000" == 60000` is false, so a caller could pass a guard by changing a value's type.
/// Here it is an error. Anything can be compared with null, and an optional is its value.
fn equal(left: &dyn Val, right: &dyn Val) -> Result<bool, String> {
    let (left, right) = match (present(left), present(right)) {
        (Some(left), Some(right)) => (left, right),
        (left, right) => return Ok(left.is_none() && right.is_none()),
    };
    if kind(left) != kind(right) {
        let (left, right) = (left.get_type().name(), right.get_type().name());
        return Err(format!("it compares {left} with {right}"));
    }
    if let (Some(left), Some(right)) = (
        left.downcast_ref::<CelList>(),
        right.downcast_ref::<CelList>(),
    ) {
        let pairs = left
            .iter()
            .zip(right.iter())
            .map(|(a, b)| equal(&**a, &**b));
        return if left.len() == right.len() {
            decide(pairs, false)
        } else {
            Ok(false)
        };
    }
    if let (Some(left), Some(right)) = (
        left.downcast_ref::<CelMap>(),
        right.downcast_ref::<CelMap>(),
    ) {
        let pairs = left
            .iter()
            .map(|(key, a)| right.get(key).map_or(Ok(false), |b| equal(&**a, &**b)));
        return if left.len() == right.len() {
            decide(pairs, false)
        } else {
            Ok(false)
        };
    }
    Ok(left.equals(right))
}

fn contains(container: &dyn Val, wanted: &dyn Val) -> Result<bool, String> {
    if let Some(list) = container.downcast_ref::<CelList>() {
        return decide(list.iter().map(|item| equal(wanted, &**item)), true);
    }
    match container.downcast_ref::<CelMap>() {
        Some(map) if map.contains(wanted) == Ok(true) => Ok(true),
        Some(map) if kind(wanted) == Kind::String => {
            let first = map.keys().next();
            first.map_or(Ok(false), |key| equal(wanted, key.inner()))
        }
        Some(map) => decide(map.keys().map(|key| equal(wanted, key.inner())), true),
        None => Err(format!(
            "`in` needs a list or map and has {}",
            container.get_type().name()
        )),
    }
}

/// As with `||` and `&&`, one `decisive` result outweighs errors in the others.
fn decide(
    results: impl Iterator<Item = Result<bool, String>>,
    decisive: bool,
) -> Result<bool, String> {
    let mut otherwise = Ok(!decisive);
    for result in results {
        match result {
            Ok(flag) if flag == decisive => return Ok(decisive),
            Ok(_) => {}
            error => otherwise = error,
        }
    }
    otherwise
}

fn present<'b, 'v>(value: &'b (dyn Val + 'v)) -> Option<&'b (dyn Val + 'v)> {
    match value.downcast_ref::<CelOptional>() {
        Some(optional) => present(optional.option()?),
        None => (value.get_type().kind() != Kind::NullType).then_some(value),
    }
}

fn kind(value: &dyn Val) -> Kind {
    match value.get_type().kind() {
        Kind::Int | Kind::UInt => Kind::Double,
        other => other,
    }
}

/// What a loop goes through. The library takes a map's keys in a new random order each time, which
/// would give one request several names, marks or verdicts.
fn in_order<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let range = args.swap_remove(0);
    let Some(map) = range.downcast_ref::<CelMap>() else {
        return Ok(range);
    };
    let mut keys: Vec<_> = map.keys().collect();
    keys.sort_unstable();
    let keys = keys.into_iter().map(|key| key.inner().clone_as_boxed());
    Ok(CowVal::owned(CelList::from(keys.collect::<Vec<_>>())))
}

fn decode<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let text = args[0]
        .downcast_ref::<CelString>()
        .map_or("", CelString::inner);
    match parse_json(text.as_bytes()) {
        Ok(Some(value)) => Ok(CowVal::Owned(bind::owned(&value, Reads::WHOLE))),
        _ => Err(ExecutionError::function_error("json.decode", "not JSON")),
    }
}

fn encode<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = bind::to_json(&*args[0])
        .map_err(|why| ExecutionError::function_error("json.encode", why))?;
    Ok(CowVal::owned(CelString::from(value.to_string())))
}

pub(super) const EQUAL: &str = "@equal";
pub(super) const NOT_EQUAL: &str = "@not_equal";
pub(super) const IN: &str = "@strictly_in";
pub(super) const IN_ORDER: &str = "@in_order";
pub(super) const MATCHES: &str = "@matches";
const MAX_ITERATIONS: u64 = 1_000_000;
/// For suggestions.
pub(super) const COMMON: [&str; 23] = [
    "all",
    "contains",
    "double",
    "duration",
    "endsWith",
    "exists",
    "filter",
    "has",
    "int",
    "join",
    "lowerAscii",
    "map",
    "matches",
    "orValue",
    "replace",
    "size",
    "split",
    "startsWith",
    "string",
    "substring",
    "timestamp",
    "trim",
    "upperAscii",
];
