//! Maps a field path to its line and column in a YAML or JSON file.

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_saphyr::{Location, Spanned};
use std::fmt;

/// The locations of a value's descendants. A scalar has none.
#[derive(Default)]
pub struct SourceMap {
    children: Vec<Child>,
}

struct Child {
    /// `.name` for an object member, or `[0]` for an array element.
    path_segment: String,
    location: Location,
    source_map: SourceMap,
}

impl SourceMap {
    /// Returns the location of `path`, such as `.events[0].type`, or of its nearest ancestor that
    /// exists.
    pub fn find_location(&self, path: &str) -> Option<Location> {
        for child in &self.children {
            if let Some(remainder) = path.strip_prefix(&child.path_segment)
                && (remainder.is_empty() || remainder.starts_with(['.', '[']))
            {
                let descendant_location = child.source_map.find_location(remainder);
                return descendant_location.or(Some(child.location));
            }
        }
        None
    }
}

impl<'de> Deserialize<'de> for SourceMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SourceMapVisitor)
    }
}

struct SourceMapVisitor;

macro_rules! visit_scalars {
    ($($method:ident($($type:ty)?)),+) => {
        $(fn $method<E: de::Error>(self $(, _: $type)?) -> Result<SourceMap, E> {
            Ok(SourceMap::default())
        })+
    };
}

impl<'de> de::Visitor<'de> for SourceMapVisitor {
    type Value = SourceMap;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    visit_scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<SourceMap, A::Error> {
        let mut children = Vec::new();
        while let Some(element) = sequence.next_element::<Spanned<SourceMap>>()? {
            children.push(Child {
                path_segment: format!("[{}]", children.len()),
                location: element.referenced,
                source_map: element.value,
            });
        }
        Ok(SourceMap { children })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<SourceMap, A::Error> {
        let mut children = Vec::new();
        while let Some((key, source_map)) = mapping.next_entry::<Spanned<String>, SourceMap>()? {
            children.push(Child {
                path_segment: format!(".{}", key.value),
                location: key.referenced,
                source_map,
            });
        }
        Ok(SourceMap { children })
    }
}
