//! The `lastout` command.

fn main() -> std::process::ExitCode {
    lastout::run()
}
