/// With 300,000 copies, the C library's allocator holds on to a seventh more. `.cargo/config.toml` tunes this one.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    fleetsync::main()
}
