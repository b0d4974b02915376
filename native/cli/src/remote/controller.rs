//! Runs src/remote/ferrotrace_command.erl in the `erl` on PATH, which does all the talking to nodes.
//!
//! The modules are compiled from sources inside this program, so they suit whichever OTP that is.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use ferrotrace_format::{Term, external};

use super::cookie;
use crate::signals;
use crate::terminal::warn;

const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ferrotrace_nif.so"));

/// Compiles modules side by side. Unoptimised, that is much quicker. Once all are compiled, as for
/// `--load`, they are kept in the user's cache for the next time.
const BOOT: &str = r#"
    [Folder, Version] = init:get_plain_arguments(),
    One = fun(Source) -> {ok, Module, Code} = compile:file(Source, [binary, no_ssa_opt]), {Module, Code} end,
    Compile = fun(Pattern) ->
        Sources = [filename:join(Folder, Name) || Name <- filelib:wildcard(Pattern, Folder)],
        lists:map(fun erpc:receive_response/1, [erpc:send_request(node(), erlang, apply, [One, [Source]]) || Source <- Sources])
    end,
    list_to_integer(erlang:system_info(otp_release)) >= 25 andalso code:which(compile) =/= non_existing orelse
        begin io:put_chars("the erl on PATH has to be OTP 25 or later, with its compiler\n"), halt(1) end,
    CacheFolder = try filename:basedir(user_cache, "ferrotrace") catch error:_ -> Folder end,
    Cache = filename:join(CacheFolder, Version ++ "-" ++ erlang:system_info(version)),
    Cached = try binary_to_term(element(2, {ok, _} = file:read_file(Cache))) catch error:_ -> none end,
    CompileAll = fun
        () when Cached =:= none ->
            All = Compile("**/*.erl"),
            _ = filelib:ensure_dir(Cache),
            _ = file:write_file(Cache, term_to_binary(All, [compressed])),
            All;
        () ->
            Cached
    end,
    Own = case Cached of
        none -> Compile("*/ferrotrace_{command,connect,error,own,path,payload,preset,progress,remote,reply,typed}.erl");
        _ -> lists:keydelete(ferrotrace_tracer, 1, Cached)
    end,
    ok = code:atomic_load([{Module, "", Code} || {Module, Code} <- Own]),
    ferrotrace_command:main(Folder, CompileAll).
"#;

pub fn list(text: &str) -> Term {
    Term::List(text.chars().map(|character| Term::Integer(u32::from(character).into())).collect())
}

/// The controller's standard input.
#[derive(Clone)]
pub struct Line(Arc<Mutex<ChildStdin>>);

impl Line {
    /// If it is gone, its exit status says so.
    fn send(&self, bytes: &[u8]) {
        let packet = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let _ = self.0.lock().map(|mut input| input.write_all(&packet));
    }

    /// Asks it to end the traces and fetch their files.
    pub fn stop(&self) {
        self.send(b"stop");
    }
}

/// Shows `take` the fields of each line that the controller says.
pub fn run(
    mut request: Vec<(&'static str, Term)>,
    load: bool,
    is_ipv6: bool,
    mut take: impl FnMut(&[&str], &Line),
) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("ferrotrace-").tempdir()?;
    for (name, text) in SOURCES {
        let path = folder.path().join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, text)?;
    }
    if load {
        let library = folder.path().join("ferrotrace_nif.so");
        fs::write(&library, LIBRARY)?;
        let library = std::env::var_os("FERROTRACE_NIF").unwrap_or(library.into());
        request.push(("library", Term::Binary(library.as_encoded_bytes().into())));
        request.push(("version", list(env!("CARGO_PKG_VERSION"))));
    }
    let mut erl = Command::new("erl");
    erl.args(["-noinput", "-nocookie", "-boot", "no_dot_erlang", "-start_epmd", "false", "+Bi"]);
    if is_ipv6 && !std::env::var("ERL_FLAGS").is_ok_and(|flags| flags.contains("-proto_dist")) {
        erl.args(["-proto_dist", "inet6_tcp"]);
    }
    erl.args(["-eval", &BOOT.replace('\n', " "), "-extra"]).arg(folder.path());
    erl.arg(format!("modules-{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(SOURCES)));
    cookie::VARIABLES.iter().for_each(|name| _ = erl.env_remove(name));
    // A crash dump would have the cookie. In a group of its own, it does not get the terminal's Ctrl-C.
    erl.env("ERL_CRASH_DUMP_BYTES", "0")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child =
        erl.spawn().context("this command connects through Erlang, and there is no erl on PATH")?;
    let (input, output) =
        child.stdin.take().zip(child.stdout.take()).context("erl has no pipes")?;
    let (line, mut bytes) = (Line(Arc::new(Mutex::new(input))), vec![external::VERSION]);
    external::write(&Term::map(request), &mut bytes);
    line.send(&bytes);

    let (interrupted, mut stopping) = (line.clone(), false);
    signals::on_interrupt(move || {
        if std::mem::replace(&mut stopping, true) {
            warn("left without waiting; files that had arrived stay");
            std::process::exit(1);
        }
        warn("stopping; interrupt again to leave without the files");
        interrupted.stop();
    })?;
    for said in BufReader::new(output).split(b'\n') {
        take(&Vec::from_iter(String::from_utf8_lossy(&said?).split('\0')), &line);
    }
    ensure!(child.wait()?.success(), "erl failed; check it and ERL_FLAGS");
    Ok(())
}
