//! Writes a graph as JSON Schema draft 7, which is the schema language of AsyncAPI.
//!
//! What draft 7 cannot express keeps its keyword, with the meaning that draft 2019-09 gives it.

use super::{
    graph::{Applicator, Container, Edge, Graph, ROOT, Subschema, merge_children_by_name, to_raw},
    unevaluated::{Condition, Contribution, collect_contributions},
};
use serde_json::{json, value::RawValue};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

type Json = Box<RawValue>;
type Members<'a> = BTreeMap<&'a str, Json>;

/// `base` is the reference to the schema's own position in the document that will hold it.
pub fn write_draft7(mut graph: Graph, base: &str, remaining_steps: &mut usize) -> Json {
    for subschema in &mut graph.subschemas {
        replace_ref_property(subschema);
    }
    let mut writer = Writer::new(&graph, base, remaining_steps);
    let mut members = writer.write_members(ROOT);
    let mut definitions = BTreeMap::new();
    while let Some(index) = writer.pending.pop() {
        let definition = writer.write_subschema(index);
        definitions.insert(writer.names[&index].clone(), definition);
    }
    if !definitions.is_empty() {
        members.insert("definitions", to_raw(&definitions));
    }
    to_raw(&members)
}

/// Keeps the characters that AsyncAPI allows in a component's key, which also need no escaping in a
/// `$ref`.
pub fn sanitize_key(name: &str) -> String {
    name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c),
        "_",
    )
}

/// AsyncAPI's parser treats every key `$ref` as a reference, so a property of that name becomes a
/// pattern.
fn replace_ref_property(subschema: &mut Subschema) {
    let is_ref_property =
        |edge: &&mut Edge| edge.applicator == Applicator::Properties && edge.name == "$ref";
    if let Some(edge) = subschema.edges.iter_mut().find(is_ref_property) {
        edge.applicator = Applicator::PatternProperties;
        edge.name = r"^\$ref$".into();
        subschema.edges.sort_by_key(|edge| edge.applicator);
    }
}

struct Writer<'a> {
    graph: &'a Graph,
    base: &'a str,
    /// The translation of `unevaluated*` refers to branches and conditions, so they need names.
    has_unevaluated: bool,
    names: HashMap<usize, String>,
    used_names: HashSet<String>,
    pending: Vec<usize>,
    remaining_steps: &'a mut usize,
}

fn is_unevaluated(applicator: Applicator) -> bool {
    matches!(
        applicator,
        Applicator::UnevaluatedProperties | Applicator::UnevaluatedItems
    )
}

fn write_keyword(keyword: &str, value: &impl serde::Serialize) -> Json {
    to_raw(&BTreeMap::from([(keyword, value)]))
}

impl<'a> Writer<'a> {
    fn new(graph: &'a Graph, base: &'a str, remaining_steps: &'a mut usize) -> Self {
        let mut edges = graph
            .subschemas
            .iter()
            .flat_map(|subschema| &subschema.edges);
        let has_unevaluated = edges.any(|edge| is_unevaluated(edge.applicator));
        Self {
            graph,
            base,
            has_unevaluated,
            names: HashMap::new(),
            used_names: HashSet::new(),
            pending: Vec::new(),
            remaining_steps,
        }
    }

    fn write_reference(&mut self, index: usize) -> Json {
        let subschema = &self.graph.subschemas[index];
        if let Some(boolean) = subschema.boolean {
            return to_raw(&boolean);
        }
        if index == ROOT {
            return write_keyword("$ref", &self.base);
        }
        if !self.names.contains_key(&index) {
            let written = subschema
                .shared_name
                .as_deref()
                .filter(|name| !name.is_empty())
                .unwrap_or("schema");
            let mut name = sanitize_key(written);
            while !self.used_names.insert(name.clone()) {
                name += &format!("-{index}");
            }
            self.names.insert(index, name);
            self.pending.push(index);
        }
        write_keyword(
            "$ref",
            &format!("{}/definitions/{}", self.base, self.names[&index]),
        )
    }

    fn write_edge(&mut self, edge: &Edge) -> Json {
        let is_condition = edge.applicator.is_union() || edge.applicator == Applicator::If;
        if self.graph.subschemas[edge.target].shared_name.is_some()
            || (self.has_unevaluated && is_condition)
        {
            return self.write_reference(edge.target);
        }
        self.write_subschema(edge.target)
    }

    fn write_subschema(&mut self, index: usize) -> Json {
        let subschema = &self.graph.subschemas[index];
        if let Some(boolean) = subschema.boolean {
            return to_raw(&boolean);
        }
        if let [edge] = subschema.edges.as_slice()
            && edge.applicator == Applicator::AllOf
            && subschema.assertions.is_empty()
            && subschema.annotations.is_empty()
            // Some tools cannot follow a `$ref` that leads straight to another.
            && !self.names.contains_key(&index)
        {
            return self.write_edge(edge);
        }
        to_raw(&self.write_members(index))
    }

    fn write_members(&mut self, index: usize) -> Members<'a> {
        let subschema = &self.graph.subschemas[index];
        let mut members = write_own_keywords(subschema);
        let mut all_of = Vec::new();
        if subschema.boolean == Some(false)
            || members
                .get("enum")
                .is_some_and(|values| values.get() == "[]")
        {
            members.remove("enum");
            all_of.push(to_raw(&false));
        }
        for edges in subschema.group_edges() {
            match edges[0].applicator {
                Applicator::AllOf => all_of.extend(edges.iter().map(|edge| self.write_edge(edge))),
                Applicator::Contains => {
                    all_of.extend(self.write_contains(subschema, &edges[0], &mut members));
                }
                applicator if is_unevaluated(applicator) => {
                    match self.write_unevaluated(index, &edges[0]) {
                        Some(translation) => all_of.push(translation),
                        None => {
                            let reference = self.write_reference(edges[0].target);
                            members.insert(applicator.get_keyword(), reference);
                        }
                    }
                }
                applicator => {
                    members.insert(get_keyword(subschema, applicator), self.write_edges(edges));
                }
            }
        }
        if !all_of.is_empty() {
            members.insert("allOf", to_raw(&all_of));
        }
        members
    }

    fn write_edges(&mut self, edges: &[Edge]) -> Json {
        let mut children: Vec<_> = edges.iter().map(|edge| self.write_edge(edge)).collect();
        match edges[0].applicator.get_container() {
            Container::Single => children.swap_remove(0),
            Container::Array => to_raw(&children),
            Container::Object => {
                let write_all_of = |pair: [Json; 2]| write_keyword("allOf", &pair);
                to_raw(&merge_children_by_name(edges, children, write_all_of))
            }
        }
    }

    /// Returns a subschema for `allOf` if `contains` cannot stay in `members`.
    fn write_contains(
        &mut self,
        subschema: &Subschema,
        edge: &Edge,
        members: &mut Members,
    ) -> Option<Json> {
        if subschema.parse_assertion::<f64>("minContains") != Some(0.0) {
            members.insert("contains", self.write_edge(edge));
            return None;
        }
        // In draft 7, `contains` always requires a match.
        members.remove("minContains");
        let max_count = members.remove("maxContains")?;
        let element = self.write_reference(edge.target);
        let has_match = Members::from([("type", to_raw(&"array")), ("contains", element.clone())]);
        let has_few_matches = Members::from([("contains", element), ("maxContains", max_count)]);
        Some(write_keyword(
            "anyOf",
            &[write_keyword("not", &has_match), to_raw(&has_few_matches)],
        ))
    }

    fn write_conditions(&mut self, contribution: &Contribution) -> Vec<Json> {
        let write = |condition: &Condition| match *condition {
            Condition::Valid(index) => self.write_reference(index),
            Condition::Invalid(index) => write_keyword("not", &self.write_reference(index)),
            Condition::HasKey(name) => to_raw(&json!({"type": "object", "required": [name]})),
        };
        contribution.conditions.iter().map(write).collect()
    }

    /// `None` if draft 7 has no equivalent.
    fn write_unevaluated(&mut self, index: usize, edge: &Edge) -> Option<Json> {
        let contributions =
            collect_contributions(self.graph, index, edge.applicator, self.remaining_steps)?;
        let (complete, partial): (Vec<_>, Vec<_>) = contributions
            .iter()
            .partition(|contribution| contribution.evaluates_all);
        if complete
            .iter()
            .any(|contribution| contribution.conditions.is_empty())
        {
            return Some(to_raw(&true));
        }
        let remainder = self.write_reference(edge.target);
        let mut alternatives = match edge.applicator {
            Applicator::UnevaluatedItems => self.write_unevaluated_items(&partial, &remainder),
            _ => vec![self.write_unevaluated_properties(&partial, &remainder)?],
        };
        alternatives.extend(
            complete
                .into_iter()
                .map(|contribution| write_keyword("allOf", &self.write_conditions(contribution))),
        );
        Some(if alternatives.len() == 1 {
            alternatives.swap_remove(0)
        } else {
            write_keyword("anyOf", &alternatives)
        })
    }

    /// Some prefix whose conditions hold is followed only by `remainder`.
    fn write_unevaluated_items(
        &mut self,
        contributions: &[&Contribution],
        remainder: &Json,
    ) -> Vec<Json> {
        let mut alternatives = vec![write_keyword("items", remainder)];
        for contribution in contributions {
            let prefix = to_raw(&vec![true; contribution.prefix_length]);
            let mut all_of = self.write_conditions(contribution);
            all_of.push(to_raw(&Members::from([
                ("items", prefix),
                ("additionalItems", remainder.clone()),
            ])));
            alternatives.push(write_keyword("allOf", &all_of));
        }
        alternatives
    }

    /// An unlisted key satisfies `remainder`. So does a listed one, unless the conditions of some
    /// listing hold.
    fn write_unevaluated_properties(
        &mut self,
        contributions: &[&Contribution],
        remainder: &Json,
    ) -> Option<Json> {
        let mut patterns = BTreeMap::new();
        let mut listings: BTreeMap<&str, Vec<&Contribution>> = BTreeMap::new();
        for contribution in contributions {
            patterns.extend(contribution.patterns.iter().map(|pattern| (*pattern, true)));
            for name in &contribution.names {
                listings.entry(name).or_default().push(contribution);
            }
        }
        if !patterns.is_empty()
            && contributions
                .iter()
                .any(|contribution| !contribution.conditions.is_empty())
        {
            return None;
        }
        let names: BTreeMap<_, _> = listings.keys().map(|name| (*name, true)).collect();
        let mut members = Members::from([
            ("properties", to_raw(&names)),
            ("additionalProperties", remainder.clone()),
        ]);
        if !patterns.is_empty() {
            members.insert("patternProperties", to_raw(&patterns));
        }
        let mut all_of = Vec::new();
        for (name, listed_by) in listings {
            if listed_by
                .iter()
                .all(|contribution| !contribution.conditions.is_empty())
            {
                let mut any_of = vec![write_keyword("properties", &write_keyword(name, remainder))];
                any_of.extend(listed_by.iter().map(|contribution| {
                    write_keyword("allOf", &self.write_conditions(contribution))
                }));
                all_of.push(write_keyword("anyOf", &any_of));
            }
        }
        if !all_of.is_empty() {
            members.insert("allOf", to_raw(&all_of));
        }
        Some(to_raw(&members))
    }
}

fn get_keyword(subschema: &Subschema, applicator: Applicator) -> &'static str {
    match applicator {
        Applicator::DependentSchemas => "dependencies",
        Applicator::PrefixItems => "items",
        Applicator::Items if subschema.find_target(Applicator::PrefixItems).is_some() => {
            "additionalItems"
        }
        _ => applicator.get_keyword(),
    }
}

fn write_own_keywords(subschema: &Subschema) -> Members<'_> {
    // AsyncAPI tools resolve a `$ref` even inside an example.
    let annotations = subschema
        .annotations
        .iter()
        .filter(|(_, value)| !value.get().contains("\"$ref\""));
    let mut members: Members = annotations
        .map(|(keyword, value)| (keyword.as_str(), value.clone()))
        .collect();
    members.extend(
        subschema
            .assertions
            .iter()
            .map(|(keyword, value)| (*keyword, value.clone())),
    );
    // Draft 7 forbids duplicates in `enum`.
    if let Some(mut values) = subschema.parse_assertion::<Vec<Json>>("enum") {
        let mut seen = BTreeSet::new();
        values.retain(|value| seen.insert(postern_json::canonical(value.get()).ok()));
        members.insert("enum", to_raw(&values));
    }
    members
}
