fn main() -> std::process::ExitCode {
    fleetsync::main()
}
