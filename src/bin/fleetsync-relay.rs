//! `fleetsync` with no command but `relay`, for the relay's pod. In the whole program, the relay's code lies
//! scattered among the rest, and the pages that it touches are most of its memory.

fn main() -> std::process::ExitCode {
    fleetsync::relay_main()
}
