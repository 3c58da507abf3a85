//! Determines which keys and elements the siblings of an `unevaluatedProperties` or
//! `unevaluatedItems` evaluate.

use super::graph::{Applicator, Edge, Graph, Subschema};

/// The limit on the estimated size of one keyword's translation.
const MAX_TRANSLATION_BYTES: usize = 1 << 20;
const BYTES_PER_CONDITION: usize = 128;

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Valid(usize),
    Invalid(usize),
    HasKey(&'a str),
}

/// What one subschema evaluates in a value for which all of `conditions` hold.
#[derive(Default)]
pub struct Contribution<'a> {
    pub conditions: Vec<Condition<'a>>,
    pub evaluates_all: bool,
    pub names: Vec<&'a str>,
    pub patterns: Vec<&'a str>,
    pub prefix_length: usize,
}

/// `None` if the result depends on `contains`, or is too large.
pub fn collect_contributions<'a>(
    graph: &'a Graph,
    owner_index: usize,
    keyword: Applicator,
    remaining_steps: &mut usize,
) -> Option<Vec<Contribution<'a>>> {
    let mut contributions = Vec::new();
    let mut total_bytes = 0;
    let mut pending = vec![(owner_index, Vec::new())];
    while let Some((index, conditions)) = pending.pop() {
        let subschema = &graph.subschemas[index];
        let name_bytes: usize = subschema.edges.iter().map(|edge| edge.name.len()).sum();
        let byte_count = name_bytes
            + (subschema.edges.len() + 1) * (16 + conditions.len() * BYTES_PER_CONDITION);
        total_bytes += byte_count;
        *remaining_steps = remaining_steps.saturating_sub(byte_count);
        if total_bytes > MAX_TRANSLATION_BYTES || *remaining_steps == 0 {
            return None;
        }

        let mut contribution = read_contribution(subschema, keyword)?;
        contribution.evaluates_all |=
            index != owner_index && subschema.find_target(keyword).is_some();
        for edge in subschema
            .edges
            .iter()
            .filter(|edge| edge.applicator.is_in_place())
        {
            if edge.applicator != Applicator::Not {
                pending.push((
                    edge.target,
                    conditions
                        .iter()
                        .copied()
                        .chain(get_condition(subschema, edge))
                        .collect(),
                ));
            }
        }
        let listed_count =
            contribution.names.len() + contribution.patterns.len() + contribution.prefix_length;
        if contribution.evaluates_all || listed_count > 0 {
            contributions.push(Contribution {
                conditions,
                ..contribution
            });
        }
    }
    Some(contributions)
}

fn read_contribution(subschema: &Subschema, keyword: Applicator) -> Option<Contribution<'_>> {
    let has = |applicator| subschema.find_target(applicator).is_some();
    let get_names = |applicator| {
        subschema
            .iter_edges(applicator)
            .map(|edge| edge.name.as_str())
            .collect()
    };
    let mut contribution = Contribution::default();
    if keyword == Applicator::UnevaluatedProperties {
        contribution.evaluates_all = has(Applicator::AdditionalProperties);
        contribution.names = get_names(Applicator::Properties);
        contribution.patterns = get_names(Applicator::PatternProperties);
    } else if has(Applicator::Contains) {
        return None;
    } else {
        contribution.evaluates_all = has(Applicator::Items);
        contribution.prefix_length = subschema.iter_edges(Applicator::PrefixItems).count();
    }
    Some(contribution)
}

/// When an in-place edge of a valid `parent` leads to a subschema that is applied and valid. `None`
/// is always.
fn get_condition<'a>(parent: &Subschema, edge: &'a Edge) -> Option<Condition<'a>> {
    match edge.applicator {
        Applicator::AnyOf | Applicator::OneOf | Applicator::If => {
            Some(Condition::Valid(edge.target))
        }
        Applicator::Then => parent.find_target(Applicator::If).map(Condition::Valid),
        Applicator::Else => parent.find_target(Applicator::If).map(Condition::Invalid),
        Applicator::DependentSchemas => Some(Condition::HasKey(&edge.name)),
        _ => None,
    }
}
