//! Compiles and links a component. Each error message says how to correct the build.

use super::{
    bindings::{family::FamilyPre, source::SourcePre, transform::TransformPre},
    host::HostState,
    plugin::{LinkedComponent, Plugin},
};
use crate::{
    error::{Error, ErrorCode, Result},
    model::plugin::{Digest, World},
};
use std::{fmt::Display, sync::Arc};
use wasmtime::{
    Engine,
    component::{Component, Linker},
};

const PACKAGE_PREFIX: &str = "postern:plugin/";
const VERSION_PREFIX: &str = "0.1.";

const WASM_MAGIC: &[u8] = b"\0asm";
/// `WASM_MAGIC` followed by the version of a core module.
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

pub(super) fn compile_component(engine: &Engine, bytes: &[u8]) -> Result<Component> {
    if !bytes.starts_with(WASM_MAGIC) {
        return Err(build_plugin_error(
            "this is not WebAssembly: send the bytes of the .wasm file that \
             `postern plugin build` writes (with curl, --data-binary)",
        ));
    }
    if bytes.starts_with(CORE_MODULE_HEADER) {
        return Err(build_plugin_error(
            "this is a core WebAssembly module, not a component: build it with \
             `postern plugin build`, or wrap it with `wasm-tools component new`",
        ));
    }
    Component::from_binary(engine, bytes).map_err(|error| {
        build_plugin_error(format!(
            "the component cannot be compiled within the sandbox's limits: {error:#}"
        ))
    })
}

pub(super) fn link_component(
    linker: &Linker<HostState>,
    component: &Component,
    digest: Digest,
    is_built_in: bool,
) -> Result<Arc<Plugin>> {
    let engine = linker.engine();
    let component_type = component.component_type();
    let imports: Vec<_> = component_type
        .imports(engine)
        .map(|(name, _)| name)
        .collect();
    let exports: Vec<_> = component_type
        .exports(engine)
        .map(|(name, _)| name)
        .collect();
    check_package_version(&exports)?;
    check_package_version(&imports)?;
    check_no_http_import(&imports)?;
    let world = detect_world(&exports)?;

    let instance_pre = linker.instantiate_pre(component).map_err(|error| {
        build_plugin_error(format!(
            "{error:#}: a plugin may import only its world's interfaces and WASI 0.2"
        ))
    })?;
    let linked = match world {
        World::Family => FamilyPre::new(instance_pre).map(LinkedComponent::Family),
        World::Transform => TransformPre::new(instance_pre).map(LinkedComponent::Transform),
        World::Source => SourcePre::new(instance_pre).map(LinkedComponent::Source),
    };
    let linked = linked.map_err(|error| {
        build_plugin_error(format!(
            "{error:#}: export every function of the `{world}` world"
        ))
    })?;
    // The image is a memfd, which the first call could fail to create once the process is at a
    // resource limit. If creating it fails here, that call retries.
    _ = component.initialize_copy_on_write_image();
    Ok(Arc::new(Plugin {
        digest,
        world,
        is_built_in,
        engine: engine.clone(),
        component: linked,
    }))
}

fn check_package_version(interface_names: &[&str]) -> Result<()> {
    for qualified_name in interface_names {
        let Some(name) = qualified_name.strip_prefix(PACKAGE_PREFIX) else {
            continue;
        };
        let is_supported = name
            .split_once('@')
            .is_some_and(|(_, version)| version.starts_with(VERSION_PREFIX));
        if !is_supported {
            return Err(build_plugin_error(format!(
                "it was built for {qualified_name}, and this gateway has version \
                 {VERSION_PREFIX}x: build it against the wit/ that `postern plugin new` writes"
            )));
        }
    }
    Ok(())
}

fn check_no_http_import(imports: &[&str]) -> Result<()> {
    match imports.iter().find(|name| name.starts_with("wasi:http/")) {
        Some(name) => Err(build_plugin_error(format!(
            "it imports {name}, and plugins have no network: with jco, build with `--disable all`"
        ))),
        None => Ok(()),
    }
}

/// Returns the only world whose `*-rules` interface is in `exports`.
fn detect_world(exports: &[&str]) -> Result<World> {
    let is_exported = |world: &World| {
        let prefix = format!("{PACKAGE_PREFIX}{world}-rules@");
        exports.iter().any(|name| name.starts_with(&prefix))
    };
    let worlds: Vec<_> = [World::Family, World::Transform, World::Source]
        .into_iter()
        .filter(is_exported)
        .collect();
    match worlds[..] {
        [world] => Ok(world),
        _ => Err(build_plugin_error(format!(
            "it must export exactly one of {PACKAGE_PREFIX}family-rules, transform-rules and \
             source-rules, and it exports [{}]: build it for the world `family`, `transform` or \
             `source`",
            exports.join(", ")
        ))),
    }
}

fn build_plugin_error(detail: impl Display) -> Error {
    Error::new(ErrorCode::PluginInvalid, detail)
}
