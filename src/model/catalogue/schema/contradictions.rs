//! Finds schemas that no payload can satisfy. It proves the common mistakes, and passes whatever it
//! cannot decide.

use super::{
    decimal::Decimal,
    graph::{Applicator, Graph, ROOT, Subschema},
    tape::{Cursor, Kind, Tape},
};
use crate::model::catalogue::findings::truncate_quote;
use std::collections::HashSet;

/// Follows only what every payload must satisfy: `allOf`, `$ref` and the required properties of
/// objects.
pub fn find_contradiction(graph: &Graph) -> Option<String> {
    let mut visited = HashSet::from([ROOT]);
    let mut pending = vec![(ROOT, "the payload".to_owned())];
    while let Some((index, subject)) = pending.pop() {
        let subschema = &graph.subschemas[index];
        let types = subschema.get_types();
        let mut required: HashSet<String> = HashSet::new();
        if types == ["object"] {
            required = subschema.parse_assertion("required").unwrap_or_default();
        }
        let reason = check_constants(subschema, &types)
            .or_else(|| check_ranges(subschema, &types))
            .or_else(|| check_required(graph, subschema, &required));
        if let Some(reason) = reason {
            return Some(format!(
                "no payload can satisfy the schema: for {subject}, {reason}"
            ));
        }
        for edge in &subschema.edges {
            let subject = match edge.applicator {
                Applicator::AllOf => subject.clone(),
                Applicator::Properties if required.contains(&edge.name) => {
                    format!("the required property `{}`", truncate_quote(&edge.name))
                }
                _ => continue,
            };
            if visited.insert(edge.target) {
                pending.push((edge.target, subject));
            }
        }
    }
    None
}

fn check_constants(subschema: &Subschema, types: &[String]) -> Option<String> {
    if subschema.boolean == Some(false) {
        return Some("the schema is `false`".into());
    }
    let is_allowed =
        |value: Cursor| types.is_empty() || types.iter().any(|name| has_type(value, name));
    let parse = |keyword| Tape::parse_json(subschema.assertions.get(keyword)?.get()).ok();
    if parse("const").is_some_and(|tape| !is_allowed(tape.get_root())) {
        return Some("`const` is not of the `type`".into());
    }
    if parse("enum").is_some_and(|tape| !tape.get_root().iter_children().any(is_allowed)) {
        return Some("`enum` has no value of the `type`".into());
    }
    None
}

fn has_type(value: Cursor, name: &str) -> bool {
    match value.get_kind() {
        Kind::Null => name == "null",
        Kind::Boolean => name == "boolean",
        Kind::Number => name == "number" || (name == "integer" && value.get_decimal().is_integer()),
        Kind::String => name == "string",
        Kind::Array => name == "array",
        Kind::Object => name == "object",
    }
}

fn check_ranges(subschema: &Subschema, types: &[String]) -> Option<String> {
    let [only_type] = types else { return None };
    let ranges: &[_] = match only_type.as_str() {
        "number" | "integer" => &[
            ["minimum", "maximum"],
            ["minimum", "exclusiveMaximum"],
            ["exclusiveMinimum", "maximum"],
            ["exclusiveMinimum", "exclusiveMaximum"],
        ],
        "string" => &[["minLength", "maxLength"]],
        "array" => &[["minItems", "maxItems"]],
        "object" => &[["minProperties", "maxProperties"]],
        _ => &[],
    };
    let get_bound = |keyword: &str| {
        Some(Decimal::from_literal(
            subschema.assertions.get(keyword)?.get(),
        ))
    };
    ranges.iter().find_map(|[lower, upper]| {
        let order = get_bound(lower)?.cmp(&get_bound(upper)?);
        let is_exclusive = lower.starts_with("exclusive") || upper.starts_with("exclusive");
        (order.is_gt() || (order.is_eq() && is_exclusive))
            .then(|| format!("`{lower}` and `{upper}` leave no value"))
    })
}

fn check_required(
    graph: &Graph,
    subschema: &Subschema,
    required: &HashSet<String>,
) -> Option<String> {
    let additional = &graph.subschemas[subschema.find_target(Applicator::AdditionalProperties)?];
    if additional.boolean != Some(false)
        || subschema
            .find_target(Applicator::PatternProperties)
            .is_some()
    {
        return None;
    }
    let listed: HashSet<_> = subschema
        .iter_edges(Applicator::Properties)
        .map(|edge| &edge.name)
        .collect();
    let name = required
        .iter()
        .filter(|name| !listed.contains(name))
        .min()?;
    Some(format!(
        "`{}` is required, but `additionalProperties` forbids it: add it to `properties`",
        truncate_quote(name)
    ))
}
