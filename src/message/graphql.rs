//! Which root fields a GraphQL request runs, behind its aliases, fragments and `operationName`, and
//! with which arguments.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use graphql_parser::query::{self as ast, Definition, OperationDefinition, Selection};
use regex::Regex;
use serde_json::{Map, Value};

use super::content::{self, media_type, without_bom};
use super::{Content, Request};

#[derive(Debug)]
pub struct Operation {
    /// Without `__typename`.
    pub fields: Vec<RootField>,
}

#[derive(Debug)]
pub struct RootField {
    pub name: String,
    pub is_mutation: bool,
    /// By name, with variables and their defaults filled in.
    pub arguments: Map<String, Value>,
    /// Each argument that is just a variable, with that variable's name.
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the request has no GraphQL document that can be read")]
    Absent,
    #[error("the request has GraphQL parameters in several places, or in another letter case")]
    Scattered,
    #[error("the GraphQL document does not parse")]
    Syntax,
    #[error("the GraphQL document defines a name twice")]
    Duplicate,
    #[error("the GraphQL request is too large to inspect")]
    TooLarge,
}

/// The parameters of one GraphQL request, wherever they were sent.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub document: &'a str,
    operation: Option<&'a str>,
    variables: Variables<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Variables<'a> {
    Data(&'a Value),
    Text(&'a str),
}

impl<'a> Source<'a> {
    pub fn of(request: &'a Request) -> Result<Self, Unreadable> {
        let mut in_url = [None; 3];
        for (name, value) in request.query() {
            let known = ["query", "operationName", "variables"]
                .iter()
                .position(|n| n == name);
            if known.is_some_and(|at| in_url[at].replace(value.as_str()).is_some()) {
                return Err(Unreadable::Scattered);
            }
        }
        let [document, operation, variables] = in_url;
        let is_bare = media_type(&request.head.headers).eq_ignore_ascii_case("application/graphql");
        let document = match (request.content(), document) {
            (Ok(Content::Empty), Some(document)) => document,
            (Ok(Content::Data(body)), _) if in_url == [None; 3] => return Self::in_message(body),
            (Ok(Content::Opaque(bytes)), None) if is_bare => {
                str::from_utf8(without_bom(bytes)).map_err(|_| Unreadable::Absent)?
            }
            _ if in_url == [None; 3] => return Err(Unreadable::Absent),
            _ => return Err(Unreadable::Scattered),
        };
        Ok(Self {
            document,
            operation,
            variables: variables.map_or(Variables::Data(&Value::Null), Variables::Text),
        })
    }

    /// From a body, or from one item of a batch.
    pub fn in_message(message: &'a Value) -> Result<Self, Unreadable> {
        let keys = message.as_object().into_iter().flat_map(Map::keys);
        let folded: HashSet<String> = keys.map(|key| key.to_uppercase()).collect();
        // Some servers match keys in any letter case, and would use variables that we did not see.
        if folded.len() != message.as_object().map_or(0, Map::len)
            || folded.contains("VARIABLES") && message.get("variables").is_none()
        {
            return Err(Unreadable::Scattered);
        }
        Ok(Self {
            document: message["query"].as_str().ok_or(Unreadable::Absent)?,
            operation: message["operationName"].as_str(),
            variables: match &message["variables"] {
                Value::String(text) => Variables::Text(text),
                data => Variables::Data(data),
            },
        })
    }

    /// Every word of the document. GraphQL has no escapes in names, so a field that is not among
    /// these is not run, whether or not the document parses.
    pub fn words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let words = self
            .document
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| !word.is_empty())
    }

    pub fn parse(&self, budget: &mut Budget) -> Result<Operation, Unreadable> {
        if self.words().count() > MAX_WORDS {
            return Err(Unreadable::TooLarge);
        }
        let parsed;
        let given = match self.variables {
            Variables::Data(data) => data,
            Variables::Text("") => &Value::Null,
            Variables::Text(text) => {
                parsed = super::json::parse(text.as_bytes()).ok().flatten();
                parsed.as_ref().ok_or(Unreadable::Syntax)?
            }
        };
        if has_ragged_block(self.document) {
            return Err(Unreadable::Syntax);
        }
        let document = ast::parse_query::<&str>(self.document).map_err(|_| Unreadable::Syntax)?;
        let mut fragments = HashMap::new();
        let mut operations = Vec::new();
        for definition in &document.definitions {
            match definition {
                Definition::Operation(operation) => operations.push(Parts::of(operation)),
                Definition::Fragment(fragment) => {
                    if fragments
                        .insert(fragment.name, &fragment.selection_set)
                        .is_some()
                    {
                        return Err(Unreadable::Duplicate);
                    }
                }
            }
        }
        // Servers differ on which operation runs when the name picks none, so then all count.
        let is_named = |parts: &Parts| parts.name.is_some() && parts.name == self.operation;
        if operations.iter().any(is_named) {
            operations.retain(is_named);
        }
        let mut fields = Vec::new();
        for parts in &operations {
            let mut sets = vec![parts.selections];
            let mut spread = HashSet::new();
            while let Some(set) = sets.pop() {
                for selection in &set.items {
                    budget.spend(1)?;
                    match selection {
                        Selection::Field(field) if field.name == "__typename" => {}
                        Selection::Field(field) => fields.push(parts.root(field, given, budget)?),
                        Selection::InlineFragment(inline) => sets.push(&inline.selection_set),
                        Selection::FragmentSpread(used) if spread.insert(used.fragment_name) => {
                            sets.extend(fragments.get(used.fragment_name).copied());
                        }
                        Selection::FragmentSpread(_) => {}
                    }
                }
            }
        }
        Ok(Operation { fields })
    }
}

impl Operation {
    pub(super) fn of(request: &Request) -> Result<Self, Unreadable> {
        Source::of(request)?.parse(&mut Budget::default())
    }
}

/// Whether the common indentation of a block string ends inside a character, as when one line starts
/// with a space and another with a no-break space. graphql-parser panics on that.
fn has_ragged_block(document: &str) -> bool {
    // Comments, block strings and strings. An unclosed one runs to the end, to keep the time linear.
    static TOKENS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?s)#[^\r\n]*|"""((?:\\"""|.)*?)(?:"""|\z)|"(?:\\.|[^"\\])*"?"#).ok()
    });
    let is_ragged = |block: &str| {
        let lines: Vec<&str> = block.lines().collect();
        let indent = |line: &&str| line.find(|c: char| !c.is_whitespace());
        let common = lines.iter().skip(1).filter_map(indent).min().unwrap_or(0);
        // Blank lines at either end are dropped whole.
        let first = lines.iter().position(|line| indent(line).is_some());
        let last = lines.iter().rposition(|line| indent(line).is_some());
        let mut cut = lines
            .iter()
            .take(last.unwrap_or(0) + 1)
            .skip(first.unwrap_or(0).max(1));
        cut.any(|line| line.len() > common && !line.is_char_boundary(common))
    };
    document.contains(r#"""""#)
        && !document.is_ascii()
        && TOKENS
            .iter()
            .flat_map(|tokens| tokens.captures_iter(document))
            .any(|token| token.get(1).is_some_and(|block| is_ragged(block.as_str())))
}

/// What the four kinds of operation have in common.
struct Parts<'d, 't> {
    name: Option<&'t str>,
    is_mutation: bool,
    defaults: HashMap<&'t str, &'d ast::Value<'t, &'t str>>,
    selections: &'d ast::SelectionSet<'t, &'t str>,
}

impl<'d, 't> Parts<'d, 't> {
    fn of(operation: &'d OperationDefinition<'t, &'t str>) -> Self {
        let (name, variables, selections) = match operation {
            OperationDefinition::SelectionSet(set) => (None, &[][..], set),
            OperationDefinition::Query(o) => {
                (o.name, &o.variable_definitions[..], &o.selection_set)
            }
            OperationDefinition::Mutation(o) => {
                (o.name, &o.variable_definitions[..], &o.selection_set)
            }
            OperationDefinition::Subscription(o) => {
                (o.name, &o.variable_definitions[..], &o.selection_set)
            }
        };
        let defaults = variables
            .iter()
            .filter_map(|v| Some((v.name, v.default_value.as_ref()?)));
        Self {
            name,
            is_mutation: matches!(operation, OperationDefinition::Mutation(_)),
            defaults: defaults.collect(),
            selections,
        }
    }

    fn root(
        &self,
        field: &ast::Field<'t, &'t str>,
        given: &Value,
        budget: &mut Budget,
    ) -> Result<RootField, Unreadable> {
        let (mut arguments, mut variables) = (Map::new(), Vec::new());
        for (name, value) in &field.arguments {
            if let ast::Value::Variable(variable) = value {
                variables.push(((*name).to_owned(), (*variable).to_owned()));
            }
            if let Some(value) = self.value(value, Some(given), budget)?
                && arguments.insert((*name).to_owned(), value).is_some()
            {
                return Err(Unreadable::Duplicate);
            }
        }
        Ok(RootField {
            name: field.name.to_owned(),
            is_mutation: self.is_mutation,
            arguments,
            variables,
        })
    }

    /// `None` for a variable without a value. `given` is `None` inside a default, which is constant.
    fn value(
        &self,
        value: &ast::Value<'t, &'t str>,
        given: Option<&Value>,
        budget: &mut Budget,
    ) -> Result<Option<Value>, Unreadable> {
        budget.spend(size_of::<Value>())?;
        Ok(Some(match value {
            ast::Value::Variable(name) => {
                let given = given.ok_or(Unreadable::Syntax)?;
                return match (given.get(name), self.defaults.get(name)) {
                    (Some(value), _) => budget.copy(value).map(Some),
                    (None, Some(default)) => self.value(default, None, budget),
                    (None, None) => Ok(None),
                };
            }
            ast::Value::Int(number) => number.as_i64().into(),
            ast::Value::Float(number) => (*number).into(),
            ast::Value::String(text) => budget.copy(&text.as_str().into())?,
            ast::Value::Boolean(flag) => (*flag).into(),
            ast::Value::Null => Value::Null,
            ast::Value::Enum(name) => budget.copy(&(*name).into())?,
            ast::Value::List(items) => {
                let item = |item| {
                    self.value(item, given, budget)
                        .map(Option::unwrap_or_default)
                };
                items.iter().map(item).collect::<Result<_, _>>()?
            }
            ast::Value::Object(members) => {
                let mut map = Map::new();
                for (name, member) in members {
                    budget.spend(name.len())?;
                    let member = self.value(member, given, budget)?;
                    map.extend(member.map(|member| ((*name).to_owned(), member)));
                }
                map.into()
            }
        }))
    }
}

/// The bytes that one request, batch or not, has expanded to. A short document can use one large
/// variable or fragment many times.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Unreadable> {
        self.0 += bytes.max(size_of::<Value>());
        match self.0 > MAX_EXPANDED {
            true => Err(Unreadable::TooLarge),
            false => Ok(()),
        }
    }

    fn copy(&mut self, value: &Value) -> Result<Value, Unreadable> {
        self.spend(content::size(value))?;
        Ok(value.clone())
    }
}

const MAX_WORDS: usize = 100_000;
const MAX_EXPANDED: usize = 64 << 20;
