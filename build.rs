fn main() {
    // The macros that embed these directories track the files in them, but not a file that is
    // added.
    for directory in [
        "migrations",
        "src/http/console/assets",
        "src/cli/plugin/templates",
    ] {
        println!("cargo::rerun-if-changed={directory}");
    }
}
