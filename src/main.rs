//! The `watchkeeper` command.

fn main() -> std::process::ExitCode {
    watchkeeper::operator::main()
}
