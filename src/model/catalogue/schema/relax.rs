//! Makes personal fields optional in a schema, since a thin endpoint does not receive them.

use super::graph::{Applicator, Edge, Graph, ROOT, Subschema, to_raw};
use postern_json::{Path, Step};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// `remaining_steps` is shared by a whole manifest. Once it is exhausted, every field becomes
/// optional.
pub fn make_fields_optional(graph: &mut Graph, paths: &[&str], remaining_steps: &mut usize) {
    let parse_required =
        |subschema: &Subschema| subschema.parse_assertion("required").unwrap_or_default();
    let mut required: Vec<Vec<String>> = graph.subschemas.iter().map(parse_required).collect();
    let mut changed = BTreeSet::new();
    for path in paths.iter().filter_map(|path| path.parse::<Path>().ok()) {
        if remove_matches(
            graph,
            path.steps(),
            &mut required,
            &mut changed,
            remaining_steps,
        )
        .is_none()
        {
            changed.extend((0..required.len()).filter(|index| !required[*index].is_empty()));
            required.fill(Vec::new());
            break;
        }
    }
    for &index in &changed {
        graph.subschemas[index]
            .assertions
            .insert("required", to_raw(&required[index]));
    }
    loosen_unions(graph, changed);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Position {
    subschema: usize,
    step: usize,
}

/// `None` if `remaining_steps` runs out.
fn remove_matches(
    graph: &Graph,
    steps: &[Step],
    required: &mut [Vec<String>],
    changed: &mut BTreeSet<usize>,
    remaining_steps: &mut usize,
) -> Option<()> {
    let mut visited = HashSet::new();
    let mut pending = vec![Position {
        subschema: ROOT,
        step: 0,
    }];
    while let Some(position) = pending.pop() {
        if position.step == steps.len() || !visited.insert(position) {
            continue;
        }
        let step = &steps[position.step];
        let names = &mut required[position.subschema];
        let edges = &graph.subschemas[position.subschema].edges;
        let name_bytes: usize = names
            .iter()
            .chain(edges.iter().map(|edge| &edge.name))
            .map(String::len)
            .sum();
        *remaining_steps =
            remaining_steps.saturating_sub(4 + names.len() + edges.len() + name_bytes / 32);
        if *remaining_steps == 0 {
            return None;
        }
        if position.step + 1 == steps.len() && names.iter().any(|name| step.matches(name)) {
            names.retain(|name| !step.matches(name));
            changed.insert(position.subschema);
        }
        let mut step_below = position.step + 1;
        if *step == Step::AnyDepth {
            pending.push(Position {
                step: step_below,
                ..position
            });
            step_below = position.step;
        }
        for edge in edges {
            let step = match edge.applicator {
                Applicator::Not | Applicator::If | Applicator::PropertyNames => continue,
                Applicator::Properties if !step.matches(&edge.name) => continue,
                Applicator::Properties
                | Applicator::PatternProperties
                | Applicator::AdditionalProperties
                | Applicator::UnevaluatedProperties => step_below,
                _ => position.step,
            };
            pending.push(Position {
                subschema: edge.target,
                step,
            });
        }
    }
    Some(())
}

/// A removed field may have distinguished the branches of a `oneOf`, so that becomes an `anyOf`.
fn loosen_unions(graph: &mut Graph, mut changed: BTreeSet<usize>) {
    let mut parents: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, subschema) in graph.subschemas.iter().enumerate() {
        for edge in &subschema.edges {
            parents.entry(edge.target).or_default().push(index);
        }
    }
    let mut pending = Vec::from_iter(changed.iter().copied());
    while let Some(index) = pending.pop() {
        for parent in parents.remove(&index).unwrap_or_default() {
            if changed.insert(parent) {
                pending.push(parent);
            }
        }
    }
    for &index in &changed {
        if !graph.subschemas[index]
            .iter_edges(Applicator::OneOf)
            .any(|edge| changed.contains(&edge.target))
        {
            continue;
        }
        let subschema = &mut graph.subschemas[index];
        let has_any_of = subschema.find_target(Applicator::AnyOf).is_some();
        let mut branches: Vec<_> = subschema
            .edges
            .extract_if(.., |edge| edge.applicator == Applicator::OneOf)
            .collect();
        for edge in &mut branches {
            edge.applicator = Applicator::AnyOf;
        }
        if has_any_of {
            let target = graph.subschemas.len();
            graph.subschemas.push(Subschema {
                edges: branches,
                ..Subschema::default()
            });
            branches = vec![Edge {
                applicator: Applicator::AllOf,
                name: String::new(),
                target,
            }];
        }
        let edges = &mut graph.subschemas[index].edges;
        edges.extend(branches);
        edges.sort_by_key(|edge| edge.applicator);
    }
}
