//! The `watchkeeper` command.

/// Decoding a pod makes many small allocations, which are two fifths of its cost with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    watchkeeper::operator::main()
}
