//! Lets kubectl find fleetsync as a plugin. It runs the `fleetsync` that was installed beside it.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let error = match env::current_exe() {
        Ok(this) => {
            Command::new(this.with_file_name("fleetsync")).arg0("kubectl-fleetsync").args(env::args_os().skip(1)).exec()
        }
        Err(error) => error,
    };
    eprintln!("error: cannot run fleetsync ({error}); keep it in the same folder as kubectl-fleetsync");
    ExitCode::FAILURE
}
