//! JSON, read strictly (no duplicate keys, no rounded numbers) and edited in place.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Malformed;
use super::content::{MAX_DEPTH, MAX_VALUES, without_bom};

/// `Ok(None)` if it is not JSON, or holds too many values.
pub fn parse(text: &[u8]) -> Result<Option<Value>, Malformed> {
    let mut state = State {
        unscanned: text,
        skipped_numbers: 0,
        values: 0,
        depth: 0,
        fault: None,
    };
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = state.deserialize(&mut parser).ok();
    match state.fault {
        Some(fault) => Err(fault),
        None => Ok(value.filter(|_| parser.end().is_ok())),
    }
}

/// `value` with each number that was kept as text turned into the nearest double.
pub fn rounded(value: &Value) -> Cow<'_, Value> {
    fn holds_exact(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(holds_exact),
            Value::Object(map) => map.iter().any(|(k, v)| k == EXACT_NUMBER || holds_exact(v)),
            _ => false,
        }
    }
    fn round(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(round).collect(),
            Value::Object(map) => match map.get(EXACT_NUMBER).and_then(Value::as_str) {
                Some(text) => text.parse::<f64>().ok().into(),
                None => map.iter().map(|(k, v)| (k.clone(), round(v))).collect(),
            },
            other => other.clone(),
        }
    }
    match holds_exact(value) {
        true => Cow::Owned(round(value)),
        false => Cow::Borrowed(value),
    }
}

/// The bytes to replace, and what to put there, so that `tokens` leads to `value`.
pub(super) fn edit(
    body: &[u8],
    tokens: &[String],
    value: &Value,
) -> Option<(Range<usize>, String)> {
    let span = |node: &RawValue| {
        let start = node.get().as_ptr().addr() - body.as_ptr().addr();
        start..start + node.get().len()
    };
    let mut node: &RawValue = serde_json::from_slice(without_bom(body)).ok()?;
    for (at, token) in tokens.iter().enumerate() {
        let rest = &tokens[at + 1..];
        let end = span(node).end - 1;
        let comma = |is_empty| if is_empty { "" } else { "," };
        node = match node.get().as_bytes().first()? {
            b'{' => {
                let members: HashMap<String, &RawValue> = serde_json::from_str(node.get()).ok()?;
                let Some(member) = members.get(token) else {
                    let (comma, name) = (comma(members.is_empty()), json!(token));
                    return Some((end..end, format!("{comma}{name}:{}", nest(rest, value))));
                };
                member
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(node.get()).ok()?;
                if token == "-" {
                    let comma = comma(items.is_empty());
                    return Some((end..end, format!("{comma}{}", nest(rest, value))));
                }
                items.get(token.parse::<usize>().ok()?)?
            }
            b'n' => return Some((span(node), nest(&tokens[at..], value).to_string())),
            _ => return None,
        };
    }
    Some((span(node), value.to_string()))
}

fn nest(tokens: &[String], value: &Value) -> Value {
    let wrap = |inner, token: &String| match token.as_str() {
        "-" => json!([inner]),
        name => json!({ name: inner }),
    };
    tokens.iter().rev().fold(value.clone(), wrap)
}

struct State<'a> {
    /// serde gives a double without its digits, so they are looked up here when one turns up.
    unscanned: &'a [u8],
    skipped_numbers: usize,
    values: usize,
    depth: usize,
    fault: Option<Malformed>,
}

impl<'a> State<'a> {
    fn fail<E: de::Error>(&mut self, fault: Malformed) -> E {
        E::custom(self.fault.insert(fault))
    }

    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        match self.depth > MAX_DEPTH {
            true => Err(self.fail(Malformed::TooDeep)),
            false => Ok(()),
        }
    }

    fn next_number(&mut self) -> Option<&'a str> {
        let text = self.unscanned;
        let (mut start, mut in_string) = (0, false);
        loop {
            match *text.get(start)? {
                b'"' => in_string = !in_string,
                b'\\' => start += 1,
                b'-' | b'0'..=b'9' if !in_string => break,
                _ => {}
            }
            start += 1;
        }
        let in_number = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let length = text[start..].iter().take_while(in_number).count();
        let (number, rest) = text[start..].split_at(length);
        self.unscanned = rest;
        str::from_utf8(number).ok()
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.replace(['-', '.'], "");
    digits.trim_matches('0').to_owned()
}

impl<'de> DeserializeSeed<'de> for &mut State<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.values += 1;
        match self.values > MAX_VALUES {
            true => Err(de::Error::custom("too many values")),
            false => parser.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for &mut State<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        self.skipped_numbers += 1;
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        self.skipped_numbers += 1;
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        for _ in 0..std::mem::take(&mut self.skipped_numbers) {
            self.next_number();
        }
        let written = self.next_number().ok_or(E::custom("lost a number"))?;
        // Where two spellings are as short and as near, this is the one that JSON writers choose.
        let number = Value::from(value);
        match significant_digits(written) == significant_digits(&number.to_string()) {
            true => Ok(number),
            false => Ok(json!({ EXACT_NUMBER: written })),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.descend()?;
        // Growing costs more than a few spare places do, in the one object that nearly every body has.
        let mut map = Map::with_capacity(if self.depth == 1 { 7 } else { 0 });
        while let Some(key) = access.next_key::<String>()? {
            if key == EXACT_NUMBER {
                return Err(self.fail(Malformed::ReservedKey));
            }
            match map.entry(key) {
                Entry::Vacant(entry) => entry.insert(access.next_value_seed(&mut *self)?),
                Entry::Occupied(entry) => {
                    let key = entry.key().chars().take(64).collect();
                    return Err(self.fail(Malformed::DuplicateKey(key)));
                }
            };
        }
        self.depth -= 1;
        Ok(Value::Object(map))
    }
}

/// The only key of the object that stands for a number with more digits than a double holds.
pub(super) const EXACT_NUMBER: &str = "$onceward.number";
