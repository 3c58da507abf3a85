//! Static bounds on what validating with a schema can cost.

use super::graph::{Applicator, Graph, ROOT, Subschema};

/// How deep subschemas may nest without moving on to a member or element. It bounds the stack.
const MAX_CHAIN_LENGTH: usize = 128;
/// How many subschemas may apply to one value, counting one for each way to reach it.
const MAX_EXPANSION: usize = 100_000;

/// The library's compile time is quadratic in the length of a chain of these, even through
/// properties.
const MAX_REFERENCE_TARGETS: usize = 10_000;

#[derive(Clone, Copy)]
struct InPlaceSize {
    chain_length: usize,
    expansion: usize,
}

#[derive(Clone, Copy)]
enum VisitState {
    Unvisited,
    InProgress,
    Done(InPlaceSize),
}

/// Returns the longest chain of subschemas that apply to one value.
pub fn check_limits(graph: &Graph) -> Result<usize, String> {
    let mut states = vec![VisitState::Unvisited; graph.subschemas.len()];
    let mut max_chain_length = 0;
    for index in 0..graph.subschemas.len() {
        max_chain_length =
            max_chain_length.max(measure_in_place(graph, index, 1, &mut states)?.chain_length);
    }
    if graph
        .subschemas
        .iter()
        .filter(|subschema| subschema.shared_name.is_some())
        .count()
        > MAX_REFERENCE_TARGETS
    {
        return Err(format!(
            "the distinct targets of `$ref`s exceed the limit of {MAX_REFERENCE_TARGETS}"
        ));
    }
    Ok(max_chain_length)
}

fn measure_in_place(
    graph: &Graph,
    index: usize,
    depth: usize,
    states: &mut [VisitState],
) -> Result<InPlaceSize, String> {
    let describe_chain_limit = || {
        format!(
            "a chain of `$ref`s and nested subschemas on one value exceeds the limit of \
             {MAX_CHAIN_LENGTH}"
        )
    };
    match states[index] {
        VisitState::Done(size) => return Ok(size),
        VisitState::InProgress => {
            return Err(
                "a cycle of `$ref`s never reaches a property or an array element, so it cannot end"
                    .into(),
            );
        }
        VisitState::Unvisited if depth > MAX_CHAIN_LENGTH => return Err(describe_chain_limit()),
        VisitState::Unvisited => states[index] = VisitState::InProgress,
    }
    let mut size = InPlaceSize {
        chain_length: 1,
        expansion: 1,
    };
    for edge in graph.subschemas[index]
        .edges
        .iter()
        .filter(|edge| edge.applicator.is_in_place())
    {
        let child = measure_in_place(graph, edge.target, depth + 1, states)?;
        size.chain_length = size.chain_length.max(child.chain_length + 1);
        size.expansion = size.expansion.saturating_add(child.expansion);
    }
    if size.chain_length > MAX_CHAIN_LENGTH {
        return Err(describe_chain_limit());
    }
    if size.expansion > MAX_EXPANSION {
        return Err(format!(
            "with `$ref`s expanded, the subschemas on one value exceed the limit of {MAX_EXPANSION}"
        ));
    }
    states[index] = VisitState::Done(size);
    Ok(size)
}

/// How many times over validation can read each part of a payload. `None` if the schema has no such
/// bound, as when it is recursive. `get_own_passes` gives the same for one subschema's own
/// keywords.
pub fn estimate_passes(
    graph: &Graph,
    get_own_passes: impl Fn(&Subschema) -> Option<usize>,
) -> Option<usize> {
    let mut passes = vec![0_usize; graph.subschemas.len()];
    for index in sort_topologically(graph)?.into_iter().rev() {
        let subschema = &graph.subschemas[index];
        let mut overlapping = 0_usize;
        // A member or element is subject to at most one of these.
        let mut exclusive = get_own_passes(subschema)?;
        let mut multiplier = 1;
        for edge in &subschema.edges {
            match edge.applicator {
                Applicator::Properties
                | Applicator::AdditionalProperties
                | Applicator::PrefixItems
                | Applicator::Items => {
                    exclusive = exclusive.max(passes[edge.target]);
                }
                _ => overlapping = overlapping.saturating_add(passes[edge.target]),
            }
            // These evaluate their siblings a second time.
            if matches!(
                edge.applicator,
                Applicator::UnevaluatedProperties | Applicator::UnevaluatedItems
            ) {
                multiplier += 1;
            }
        }
        passes[index] = overlapping
            .saturating_add(exclusive)
            .saturating_mul(multiplier);
    }
    Some(passes[ROOT])
}

/// Parents come before their children. `None` if the graph has a cycle.
fn sort_topologically(graph: &Graph) -> Option<Vec<usize>> {
    let mut parent_counts = vec![0_usize; graph.subschemas.len()];
    for edge in graph
        .subschemas
        .iter()
        .flat_map(|subschema| &subschema.edges)
    {
        parent_counts[edge.target] += 1;
    }
    let mut ready = Vec::from_iter((parent_counts[ROOT] == 0).then_some(ROOT));
    let mut sorted = Vec::new();
    while let Some(index) = ready.pop() {
        sorted.push(index);
        for edge in &graph.subschemas[index].edges {
            parent_counts[edge.target] -= 1;
            if parent_counts[edge.target] == 0 {
                ready.push(edge.target);
            }
        }
    }
    (sorted.len() == graph.subschemas.len()).then_some(sorted)
}
