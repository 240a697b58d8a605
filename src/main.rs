//! The `lastout` command.

fn main() -> std::process::ExitCode {
    lastout::watchdog().unwrap_or_else(lastout::run)
}
