mod allocator;

fn main() -> std::process::ExitCode {
    // Compose files and unit files leave a setting out by giving it an empty value.
    for (name, value) in std::env::vars_os() {
        if value.is_empty() && name.to_string_lossy().starts_with("POSTERN_") {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    // SAFETY: there is no other thread yet.
    unsafe { allocator::share_with_sqlite() };
    let runtime = postern::build_multi_thread_runtime("intake").expect("cannot start threads");
    runtime.block_on(postern::cli::main())
}
