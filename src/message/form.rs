//! Forms and query strings. `a[b]=c` nests; `a=1&a=2`, `a[]=1&a[]=2` and `a[0]=1&a[1]=2` are three
//! spellings of one list.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::percent_decode;
use serde_json::map::Entry;
use serde_json::{Map, Value};
use smallvec::SmallVec;

use super::Malformed;
use super::content::{MAX_DEPTH, MAX_VALUES, Reading, without_bom};

pub(super) fn parse(text: &[u8]) -> Reading {
    let mut fields = Fields::default();
    for (name, value) in pairs(text) {
        // Such a name is some other syntax under a form's label, which a provider may yet read.
        if name.iter().any(|byte| b"{\"\0".contains(byte)) {
            return Ok(None);
        }
        let (Some(name), Some(value)) = (decode(name), decode(value)) else {
            return Ok(None);
        };
        if !fields.add(&name, value.into())? {
            return Ok(None);
        }
    }
    Ok(Some(fields.finish()))
}

/// Names and values, still escaped.
pub(super) fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = text.split(|&byte| byte == b'&');
    pairs.filter(|pair| !pair.is_empty()).map(|pair| {
        let end = pair.iter().position(|&byte| byte == b'=');
        let (name, rest) = pair.split_at(end.unwrap_or(pair.len()));
        (name, rest.get(1..).unwrap_or(rest))
    })
}

/// `None` if it is not UTF-8, where a lossy decoder would make different values equal.
pub(super) fn decode(escaped: &[u8]) -> Option<Cow<'_, str>> {
    if !escaped.contains(&b'+') {
        return percent_decode(escaped).decode_utf8().ok();
    }
    let spaced = str::from_utf8(escaped).ok()?.replace('+', " ");
    let decoded = percent_decode(spaced.as_bytes()).decode_utf8().ok()?;
    Some(decoded.into_owned().into())
}

/// Builds one value from named fields.
#[derive(Default)]
pub(super) struct Fields {
    root: Map<String, Value>,
    values: usize,
}

impl Fields {
    /// False if the field cannot be held: its brackets do not pair, it clashes with an earlier
    /// field (`a=1&a[b]=2`), or there are too many.
    pub(super) fn add(&mut self, name: &str, value: Value) -> Result<bool, Malformed> {
        let Some(keys) = keys(name) else {
            return Ok(false);
        };
        if keys.len() > MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        self.values += keys.len();
        Ok(self.values <= MAX_VALUES && insert(&mut self.root, &keys, value).is_some())
    }

    pub(super) fn finish(mut self) -> Value {
        self.root.values_mut().for_each(make_lists);
        Value::Object(self.root)
    }
}

fn keys(name: &str) -> Option<SmallVec<[&str; 4]>> {
    let (first, mut rest) = name.split_at(name.find(['[', ']']).unwrap_or(name.len()));
    let mut keys = SmallVec::from_slice(&[first]);
    while !rest.is_empty() && keys.len() <= MAX_DEPTH {
        let (key, after) = rest.strip_prefix('[')?.split_once(']')?;
        keys.push(key);
        rest = after;
    }
    (keys.len() == 1 || !first.is_empty()).then_some(keys)
}

fn insert(map: &mut Map<String, Value>, keys: &[&str], value: Value) -> Option<()> {
    let (key, rest) = keys.split_first()?;
    match (map.entry(*key), rest) {
        (Entry::Vacant(entry), []) => drop(entry.insert(value)),
        (Entry::Occupied(entry), []) => match entry.into_mut() {
            Value::Array(items) => items.push(value),
            Value::Object(_) if !value.is_object() => return None,
            first => *first = Value::Array(vec![first.take(), value]),
        },
        (entry, ["", inner @ ..]) => {
            let items = entry.or_insert(Value::Array(Vec::new())).as_array_mut()?;
            let Some(name) = inner.first() else {
                items.push(value);
                return Some(());
            };
            // As in Rack: `a[][x]=1&a[][y]=2` is one item, and a name seen again starts the next.
            let last = items.last().and_then(Value::as_object);
            if last.is_none_or(|last| last.contains_key(*name)) {
                items.push(Map::new().into());
            }
            insert(items.last_mut()?.as_object_mut()?, inner, value)?;
        }
        (entry, _) => insert(
            entry.or_insert(Map::new().into()).as_object_mut()?,
            rest,
            value,
        )?,
    }
    Some(())
}

fn make_lists(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_lists),
        Value::Object(map) => {
            map.values_mut().for_each(make_lists);
            if map.contains_key("0") && (1..map.len()).all(|at| map.contains_key(&at.to_string())) {
                let items =
                    (0..map.len()).filter_map(|at| Some(map.get_mut(&at.to_string())?.take()));
                *value = items.collect();
            }
        }
        _ => {}
    }
}

/// Where a value goes among the named fields of a form or multipart body.
pub(super) enum Slot {
    Field(usize),
    New(String),
}

/// `None` if the place is ambiguous, or lies inside or around another field.
pub(super) fn slot<S: AsRef<str>>(names: &[S], tokens: &[String]) -> Option<Slot> {
    let (push, wanted) = match tokens.split_last()? {
        (last, list) if last == "-" => (true, list),
        _ => (false, tokens),
    };
    let (first, inner) = wanted.split_first()?;
    let odd = |token: &String| token.is_empty() || token == "-" || token.contains(['[', ']']);
    if wanted.iter().any(odd) {
        return None;
    }
    let name = inner
        .iter()
        .fold(first.clone(), |name, key| format!("{name}[{key}]"));
    let (mut same, mut indexes) = (Vec::new(), Vec::new());
    for (at, other) in names.iter().enumerate() {
        let keys = keys(other.as_ref())?;
        if keys
            .iter()
            .zip(wanted)
            .any(|(key, token)| !key.is_empty() && key != token)
        {
            continue;
        }
        let (shared, below) = keys.split_at_checked(wanted.len())?;
        match below {
            _ if shared.contains(&"") => return None,
            [] => same.push(at),
            [""] if push => {}
            [index, ..] if push => indexes.push(index.parse::<u32>().ok()?),
            _ => return None,
        }
    }
    match (push, &same[..], indexes.iter().max()) {
        (false, [], _) => Some(Slot::New(name)),
        (false, [at], _) => Some(Slot::Field(*at)),
        (true, [], Some(last)) => Some(Slot::New(format!("{name}[{}]", last.checked_add(1)?))),
        (true, [], None) => Some(Slot::New(format!("{name}[]"))),
        // One plain field may be a single value, which a second would replace.
        (true, [_, _, ..], None) => Some(Slot::New(name)),
        _ => None,
    }
}

/// The bytes to replace, and what to put there, so that `tokens` leads to `text`.
pub(super) fn edit(body: &[u8], tokens: &[String], text: &str) -> Option<(Range<usize>, String)> {
    let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let form = without_bom(body);
    let names: Option<Vec<_>> = pairs(form).map(|(name, _)| decode(name)).collect();
    match slot(&names?, tokens)? {
        // A provider may take the byte-order mark for part of this field's name.
        Slot::Field(0) if form.len() < body.len() => None,
        Slot::Field(at) => {
            let (name, value) = pairs(form).nth(at)?;
            let end = |part: &[u8]| part.as_ptr_range().end.addr() - body.as_ptr().addr();
            Some((end(name)..end(value), format!("={}", escape(text))))
        }
        Slot::New(name) => {
            let joint = if body.is_empty() { "" } else { "&" };
            let pair = format!("{joint}{}={}", escape(&name), escape(text));
            Some((body.len()..body.len(), pair))
        }
    }
}
