//! The `rollbook` command again, because Cargo tells a test the path of only its own package's binaries.

fn main() -> std::process::ExitCode {
    rollbook::main()
}
