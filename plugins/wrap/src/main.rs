use anyhow::{Context, Result};
use std::{env, fs, path::PathBuf};

/// `wrap OUT_DIR MODULE...` writes `some_name.wasm` as the component `OUT_DIR/some-name.wasm`.
fn main() -> Result<()> {
    let mut paths = env::args_os().skip(1).map(PathBuf::from);
    let output_directory = paths.next().context("usage: wrap OUT_DIR MODULE...")?;
    for module_path in paths {
        let module = fs::read(&module_path)?;
        let component = wit_component::ComponentEncoder::default()
            .validate(true)
            .module(&module)?
            .encode()?;
        let module_name = module_path
            .file_name()
            .context("a MODULE path has no file name")?;
        let component_name = module_name.to_string_lossy().replace('_', "-");
        fs::write(output_directory.join(component_name), component)?;
    }
    Ok(())
}
