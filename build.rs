//! Links the operator with `src/layout.ld`, in the profiles that are tuned for memory.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=src/layout.ld");
    // Other flags may name a linker that reads no such script, as mold does not, or drop the symbols that it needs.
    let has_our_flags = var("CARGO_ENCODED_RUSTFLAGS")? == "-Csymbol-mangling-version=v0";
    if has_our_flags && var("CARGO_CFG_TARGET_OS")? == "linux" && var("OPT_LEVEL")? == "s" {
        println!("cargo::rustc-link-arg-bin=fleetsync=-T{}/src/layout.ld", var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}
