//! The bindings generated from `wit/`. All worlds share the `types` interface of `family`.

pub mod family {
    wasmtime::component::bindgen!({ world: "family" });
}

pub mod transform {
    wasmtime::component::bindgen!({
        world: "transform",
        with: { "postern:plugin/types": crate::sandbox::bindings::types },
    });
}

pub mod source {
    wasmtime::component::bindgen!({
        world: "source",
        imports: { default: trappable },
        with: { "postern:plugin/types": crate::sandbox::bindings::types },
    });
}

pub use family::{
    exports::postern::plugin::family_rules,
    postern::plugin::{log, types},
};
pub use source::{exports::postern::plugin::source_rules, postern::plugin::secrets};
pub use transform::exports::postern::plugin::transform_rules;
