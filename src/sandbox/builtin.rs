//! The plugins that are embedded in the binary.

use crate::model::plugin::{Digest, PluginVersion, World};
use postern_components::{FAMILIES, SOURCES, TRANSFORMS};
use std::sync::LazyLock;

struct BuiltIn {
    plugin: PluginVersion,
    component: &'static [u8],
}

static BUILT_INS: LazyLock<Vec<BuiltIn>> = LazyLock::new(|| {
    let mut built_ins = Vec::new();
    for (world, components) in [
        (World::Family, FAMILIES),
        (World::Transform, TRANSFORMS),
        (World::Source, SOURCES),
    ] {
        for &(name, component) in components {
            let plugin = PluginVersion {
                name: name.into(),
                version: 1,
                digest: Digest::hash_bytes(component),
                world,
                built_in: true,
                created_at: None,
            };
            built_ins.push(BuiltIn { plugin, component });
        }
    }
    built_ins
});

pub fn iter_built_ins() -> impl Iterator<Item = &'static PluginVersion> {
    BUILT_INS.iter().map(|built_in| &built_in.plugin)
}

/// Returns the WebAssembly binary of the built-in plugin `name`.
pub fn get_built_in_component(name: &str) -> Option<&'static [u8]> {
    let built_in = BUILT_INS
        .iter()
        .find(|built_in| built_in.plugin.name == name)?;
    Some(built_in.component)
}
