//! Puts into the command what `record` needs on a machine with nothing of Ferrotrace's: the Erlang
//! sources, and the library that `--load` sends.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut sources = String::from("&[");
    for path in erlang_files(&root.join("src"))? {
        let name = path.strip_prefix(root.join("src"))?;
        sources += &format!("({name:?}, include_str!({path:?})),");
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

/// The modules and headers in a folder and in those below it, sorted.
fn erlang_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        // macOS leaves files such as `._ferrotrace.erl`.
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        } else if path.is_dir() {
            files.extend(erlang_files(&path)?);
        } else if path.extension().is_some_and(|ending| ending == "erl" || ending == "hrl") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
