//! Limits on the expanded size of a catalogue: a pattern's paths apply to every type that it
//! matches, and a retraction inherits paths. Within these limits, every operation on a catalogue is
//! about linear in its size.

use super::{Catalogue, Entry};

/// The comparisons between patterns that the indexes cannot rule out.
const MAX_COMPARISONS: usize = 5_000_000;
const MAX_PATHS_PER_TYPE: usize = 10_000;
const MAX_TOTAL_PATHS: usize = 500_000;
const MAX_TOTAL_PATH_BYTES: usize = 48 << 20;

#[derive(Clone, Copy, Default)]
struct PathTotal {
    count: usize,
    /// Includes the `type` that each path is listed under, as a `PersonalField` does.
    byte_count: usize,
}

impl PathTotal {
    fn add_paths(&mut self, pattern: &str, paths: &[String]) {
        self.count += paths.len();
        self.byte_count += paths
            .iter()
            .map(|path| pattern.len() + path.len())
            .sum::<usize>();
    }

    fn add_total(&mut self, other: Self) {
        self.count += other.count;
        self.byte_count += other.byte_count;
    }

    fn check_catalogue_limits(self) -> Result<(), String> {
        let subject = "counted once for each entry that they apply to, the paths";
        if self.count > MAX_TOTAL_PATHS {
            return Err(format!(
                "{subject} exceed the limit of {MAX_TOTAL_PATHS}: list fewer on wide patterns"
            ));
        }
        if self.byte_count > MAX_TOTAL_PATH_BYTES {
            return Err(format!(
                "{subject} exceed the limit of {} MiB: list fewer",
                MAX_TOTAL_PATH_BYTES >> 20
            ));
        }
        Ok(())
    }
}

pub fn check_expansion(catalogue: &Catalogue) -> Result<(), String> {
    check_comparisons(catalogue)?;
    let entries = &catalogue.document.events;
    let mut own_totals = Vec::with_capacity(entries.len());
    let mut running_total = PathTotal::default();
    for entry in entries {
        let total = count_own_paths(catalogue, entry);
        own_totals.push(total);
        running_total.add_total(total);
        running_total.check_catalogue_limits()?;
    }

    let mut catalogue_total = PathTotal::default();
    for entry in entries {
        let mut total = PathTotal::default();
        for index in catalogue.find_matching_indexes(&entry.pattern) {
            total.add_total(own_totals[index]);
        }
        if total.count > MAX_PATHS_PER_TYPE {
            return Err(format!(
                "the paths that apply to `{}` exceed the limit of {MAX_PATHS_PER_TYPE}",
                entry.pattern
            ));
        }
        total.add_paths("", catalogue.find_identifiers(&entry.pattern));
        catalogue_total.add_total(total);
        catalogue_total.check_catalogue_limits()?;
    }
    Ok(())
}

/// Includes the paths that `entry` inherits from the types that it retracts.
fn count_own_paths(catalogue: &Catalogue, entry: &Entry) -> PathTotal {
    let mut total = PathTotal::default();
    for source in catalogue
        .find_inherited_entries(&catalogue.personal_types, entry)
        .chain([entry])
    {
        total.add_paths(&entry.pattern, &source.personal_data);
    }
    for source in catalogue
        .find_inherited_entries(&catalogue.subject_types, entry)
        .chain([entry])
    {
        total.add_paths(&entry.pattern, &source.subjects);
    }
    for retracted in &entry.retracts {
        total.add_paths("", catalogue.find_identifiers(retracted));
    }
    total
}

fn check_comparisons(catalogue: &Catalogue) -> Result<(), String> {
    let mut comparison_count = 0;
    for entry in &catalogue.document.events {
        for pattern in entry.retracts.iter().chain([&entry.pattern]) {
            let entry_candidates = catalogue.types.find_candidates(pattern);
            let retracted_candidates = catalogue.retracted_types.patterns.find_candidates(pattern);
            let candidate_count = entry_candidates.count() + retracted_candidates.count();
            comparison_count += candidate_count * (1 + pattern.len() / 64);
        }
        for retracted in &entry.retracts {
            for index in [&catalogue.personal_types, &catalogue.subject_types] {
                comparison_count += index.patterns.find_overlap_candidates(retracted).count();
            }
        }
        if comparison_count > MAX_COMPARISONS {
            return Err(format!(
                "matching the patterns with each other exceeds the limit of {MAX_COMPARISONS} \
                 comparisons: list fewer patterns that have the same literal text or match the \
                 same types"
            ));
        }
    }
    Ok(())
}
