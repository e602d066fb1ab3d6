//! Links the operator with `src/layout.ld`, in the profiles that are tuned for memory.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=src/layout.ld");
    // The other profiles work with any linker, and not every linker reads such a script.
    if var("CARGO_CFG_TARGET_OS")? == "linux" && var("OPT_LEVEL")? == "s" {
        println!("cargo::rustc-link-arg-bin=fleetsync=-T{}/src/layout.ld", var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}
