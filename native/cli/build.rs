//! Puts into the command what `record` needs on a machine with nothing of Ferrotrace's: the Erlang
//! modules, their sources, and the library that it loads into nodes.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Writes the OTP release and the compiled modules to the first argument. The others are the sources.
const COMPILE: &str = r#"
    [Output | Sources] = init:get_plain_arguments(),
    Compile = fun(Path) -> {ok, Name, Code} = compile:file(Path, [binary, deterministic, report_errors]), {Name, Code} end,
    Jobs = [erpc:send_request(node(), erlang, apply, [Compile, [Path]]) || Path <- Sources],
    Otp = list_to_integer(erlang:system_info(otp_release)),
    Otp >= 25 andalso file:write_file(Output, term_to_binary({Otp, lists:map(fun erpc:receive_response/1, Jobs)}, [compressed])),
    halt().
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let (files, mut sources) = (erlang_files(&root.join("src"))?, String::from("&["));
    for path in &files {
        let name = path.strip_prefix(root.join("src"))?;
        sources += &format!("({name:?}, include_str!({path:?})),");
    }
    fs::write(out.join("sources.rs"), sources + "]")?;
    println!("cargo::rerun-if-changed={}", root.join("src").display());

    // A debug build, as for lints and tests, does without the modules and the library.
    fs::write(out.join("modules"), [])?;
    if env::var("PROFILE")? != "release" {
        return Ok(fs::write(out.join("ferrotrace_probe.so"), [])?);
    }
    // Where there is no Erlang, the command compiles the sources when it first runs.
    let mut erl = Command::new("erl");
    erl.args([
        "-noinput",
        "-boot",
        "no_dot_erlang",
        "-eval",
        &COMPILE.replace('\n', " "),
        "-extra",
    ]);
    erl.arg(out.join("modules"))
        .args(files.iter().filter(|path| path.extension() == Some("erl".as_ref())));
    if erl.env("ERL_CRASH_DUMP_BYTES", "0").status().is_ok_and(|status| !status.success()) {
        return Err("the Erlang modules did not compile".into());
    }

    println!("cargo::rerun-if-env-changed=FERROTRACE_PROBE");
    if let Some(library) = env::var_os("FERROTRACE_PROBE") {
        println!("cargo::rerun-if-changed={}", library.display());
        return Ok(fs::write(out.join("ferrotrace_probe.so"), fs::read(library)?)?);
    }
    println!("cargo::rerun-if-changed={}", root.join("native").display());
    let mut build = Command::new("sh");
    build.arg(root.join("scripts/build-native")).arg("probe").arg(&out).arg(out.join("target"));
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
