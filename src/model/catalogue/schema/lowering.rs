//! Writes a graph as the schema that the library compiles.
//!
//! Its root is `{"properties": {"<index>": …}}`, with one entry point for the graph's root and for
//! each branch of a union, so that one validator can also tell why a branch failed.

use super::{
    graph::{Applicator, Container, Edge, Graph, ROOT, Subschema, merge_children_by_name},
    keywords::{self, BOUNDS},
    source::parse_rounded,
};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// The library stores each keyword's location, so deeper subschemas move to `$defs`.
const MAX_INLINE_LOCATION_BYTES: usize = 160;

/// Building dispatch tables takes up to the count of branches times the size of the schema.
const MAX_DISPATCH_COST: usize = 1 << 30;

/// An `anyOf` or a `oneOf`.
pub struct Union {
    pub applicator: Applicator,
    pub branches: Vec<usize>,
}

pub struct Lowered {
    pub schema: Value,
    /// A `keywords::UNION_FAILURE` has an index into this as its message.
    pub unions: Vec<Union>,
    pub has_union_dispatch: bool,
}

struct Lowering<'a> {
    graph: &'a Graph,
    has_union_dispatch: bool,
    unions: Vec<Union>,
    defined: BTreeSet<usize>,
    pending: Vec<usize>,
}

pub fn lower_graph(graph: &Graph) -> Lowered {
    let edges = graph
        .subschemas
        .iter()
        .flat_map(|subschema| &subschema.edges);
    let branches: Vec<_> = edges
        .filter(|edge| edge.applicator.is_union())
        .map(|edge| edge.target)
        .collect();
    let has_union_dispatch = branches.len().saturating_mul(graph.memory_bytes) <= MAX_DISPATCH_COST;
    let mut lowering = Lowering {
        graph,
        has_union_dispatch,
        unions: Vec::new(),
        defined: BTreeSet::new(),
        pending: Vec::new(),
    };

    let entry_points: Map<_, _> = branches
        .into_iter()
        .chain([ROOT])
        .map(|index| (index.to_string(), lowering.write_reference(index)))
        .collect();
    let mut definitions = Map::new();
    while let Some(index) = lowering.pending.pop() {
        definitions.insert(index.to_string(), lowering.write_subschema(index, 0, true));
    }
    let schema = Map::from_iter([
        ("properties".into(), entry_points.into()),
        ("$defs".into(), definitions.into()),
    ]);
    Lowered {
        schema: schema.into(),
        unions: lowering.unions,
        has_union_dispatch,
    }
}

impl Lowering<'_> {
    fn write_reference(&mut self, index: usize) -> Value {
        if self.defined.insert(index) {
            self.pending.push(index);
        }
        json!({"$ref": format!("#/$defs/{index}")})
    }

    fn write_edge(&mut self, edge: &Edge, parent_location_bytes: usize) -> Value {
        let location_bytes =
            parent_location_bytes + edge.applicator.get_keyword().len() + edge.name.len() + 2;
        let is_shared = self.graph.subschemas[edge.target].shared_name.is_some();
        // The library keeps a copy of the subschema of a `not`.
        let is_defined =
            is_shared || edge.applicator.is_union() || edge.applicator == Applicator::Not;
        let is_boolean = self.graph.subschemas[edge.target].boolean.is_some();
        if is_defined || (location_bytes > MAX_INLINE_LOCATION_BYTES && !is_boolean) {
            return self.write_reference(edge.target);
        }
        self.write_subschema(edge.target, location_bytes, edge.applicator.is_in_place())
    }

    /// `must_charge` is set where the subschema can be reached without reading the payload, and so
    /// without a charge.
    fn write_subschema(&mut self, index: usize, location_bytes: usize, must_charge: bool) -> Value {
        let subschema = &self.graph.subschemas[index];
        if let Some(boolean) = subschema.boolean {
            return if must_charge {
                json!({keywords::STEP: boolean})
            } else {
                boolean.into()
            };
        }
        let mut members = Map::new();
        let mut all_of = self.write_assertions(subschema, &mut members);
        for edges in subschema.group_edges() {
            let applicator = edges[0].applicator;
            let children: Vec<_> = edges
                .iter()
                .map(|edge| self.write_edge(edge, location_bytes))
                .collect();
            if applicator == Applicator::AllOf {
                all_of.extend(children);
            } else if applicator.is_union() {
                all_of.push(self.write_union(edges, children));
            } else {
                members.insert(
                    applicator.get_keyword().into(),
                    collect_children(edges, children),
                );
            }
        }
        if !all_of.is_empty() {
            members.insert("allOf".into(), all_of.into());
        }
        if must_charge && !members.contains_key("type") {
            members.insert(keywords::STEP.into(), true.into());
        }
        members.into()
    }

    /// The library's error for a union holds every error of every branch, which is exponential in a
    /// recursive schema. The condition of an `if` gives the same result and annotations, and no
    /// errors.
    fn write_union(&mut self, edges: &[Edge], branches: Vec<Value>) -> Value {
        let applicator = edges[0].applicator;
        let union_index = self.unions.len().to_string();
        self.unions.push(Union {
            applicator,
            branches: edges.iter().map(|edge| edge.target).collect(),
        });
        json!({
            "if": {applicator.get_keyword(): branches},
            "else": {keywords::UNION_FAILURE: union_index},
        })
    }

    /// Returns the assertions that need a subschema of their own.
    fn write_assertions(
        &self,
        subschema: &Subschema,
        members: &mut Map<String, Value>,
    ) -> Vec<Value> {
        let mut all_of = Vec::new();
        for (&keyword, text) in &subschema.assertions {
            let text = text.get();
            let (keyword, value) = match keyword {
                "const" => self.write_enum(&format!("[{text}]")),
                "enum" => self.write_enum(text),
                "multipleOf" => (keywords::MULTIPLE_OF, text.into()),
                "pattern" => (keywords::PATTERN, parse_rounded(text)),
                _ => match BOUNDS.iter().find(|bound| bound.name == keyword) {
                    Some(bound) => (bound.replacement, text.into()),
                    None => (keyword, parse_rounded(text)),
                },
            };
            // `const` and `enum` share a keyword.
            if let Some(earlier) = members.insert(keyword.into(), value) {
                all_of.push(json!({keyword: earlier}));
            }
        }
        if !subschema.string_formats.is_empty() {
            members.insert(
                keywords::STRING_FORMAT.into(),
                subschema.string_formats.clone().into(),
            );
        }
        all_of
    }

    /// Strings stay with the library, which dispatches unions on them.
    fn write_enum(&self, array_text: &str) -> (&'static str, Value) {
        match serde_json::from_str::<Vec<Option<String>>>(array_text) {
            Ok(strings) if self.has_union_dispatch => ("enum", strings.into()),
            _ => (keywords::ENUM, array_text.into()),
        }
    }
}

fn collect_children(edges: &[Edge], mut children: Vec<Value>) -> Value {
    match edges[0].applicator.get_container() {
        Container::Single => children.swap_remove(0),
        Container::Array => children.into(),
        Container::Object => {
            let members = merge_children_by_name(edges, children, |pair| json!({"allOf": pair}));
            members.into_iter().collect()
        }
    }
}
