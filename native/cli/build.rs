//! Puts into the command what `record` needs on a machine with nothing of Ferrotrace's: the Erlang
//! sources, and the library that `--load` sends.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut sources = String::from("&[");
    let mut paths =
        Vec::from_iter(fs::read_dir(root.join("src"))?.flatten().map(|entry| entry.path()));
    paths.sort();
    for path in paths {
        sources +=
            &format!("({:?}, include_str!({path:?})),", path.file_name().unwrap_or_default());
    }
    fs::write(out.join("sources.rs"), sources + "]")?;
    println!("cargo::rerun-if-changed={}", root.join("src").display());

    // A debug build, as for lints and tests, does without the library.
    if env::var("PROFILE")? != "release" {
        return Ok(fs::write(out.join("ferrotrace_nif.so"), [])?);
    }
    println!("cargo::rerun-if-changed={}", root.join("native").display());
    println!("cargo::rerun-if-env-changed=FERROTRACE_NIF");
    let mut build = Command::new("sh");
    build.arg(root.join("scripts/build-native")).arg("nif").arg(&out).arg(out.join("target"));
    // This build holds the lock on its own folder, and its flags are not the library's.
    build.env_remove("CARGO_TARGET_DIR").env_remove("CARGO_ENCODED_RUSTFLAGS");
    Ok(build.status()?.success().then_some(()).ok_or("the library did not build")?)
}
