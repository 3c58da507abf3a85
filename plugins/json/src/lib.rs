//! Field paths over JSON text. Payloads are never deserialized and serialized again, so the
//! remaining text is preserved: long integers, `1.10`, escapes, key order and duplicate keys.
//!
//! ```
//! let paths = postern_json::Paths::parse(["**.*email*"]).unwrap();
//! let stripped = paths.strip(r#"{"n":1.10,"by":{"Email":"a@b"}}"#).unwrap();
//! assert_eq!(stripped, r#"{"n":1.10,"by":{}}"#);
//! ```

mod canonical;
mod path;
mod scan;
mod text;
mod tree;
mod walk;

pub use canonical::canonical;
pub use path::{Path, PathError, Step};
pub use scan::{JsonError, MAX_DEPTH, validate};
pub use text::{glob, quote, unquote};
pub use tree::{Build, elements, fold, map_strings, member, members};
pub use walk::Paths;

/// The path and contents of each file of this crate.
#[cfg(feature = "source-files")]
pub const SOURCE_FILES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../Cargo.toml")),
    ("src/canonical.rs", include_str!("canonical.rs")),
    ("src/lib.rs", include_str!("lib.rs")),
    ("src/path.rs", include_str!("path.rs")),
    ("src/scan.rs", include_str!("scan.rs")),
    ("src/text.rs", include_str!("text.rs")),
    ("src/tree.rs", include_str!("tree.rs")),
    ("src/walk.rs", include_str!("walk.rs")),
];
