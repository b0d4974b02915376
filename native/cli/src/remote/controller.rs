//! Runs src/remote/ferrotrace_command.erl in an Erlang VM of its own, which does all the talking to nodes.
//!
//! The two exchange terms, each after its length in four bytes, over a socket that is the VM's standard input.

use std::fs::Permissions;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use ferrotrace_format::{Term, external};
use tempfile::TempDir;

use super::local_vm::LocalVm;
use super::message::Message;
use super::runtime;

const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));
/// The modules, with the OTP release that has compiled them. It is empty where the build had no Erlang.
const MODULES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/modules"));

/// Loads the modules, and runs the request. A runtime that is older than they are compiles the sources
/// instead, and keeps the result in the user's cache.
const BOOT: &str = r#"
    Port = open_port({fd, 0, 0}, [binary, eof, {packet, 4}]),
    Otp = list_to_integer(erlang:system_info(otp_release)),
    Refuse = fun(Text) -> io:format("ferrotrace: ~s~n", [Text]), halt(1) end,
    Otp >= 25 orelse Refuse("the Erlang runtime has to be OTP 25 or later"),
    {Built, Sources, Hash, Request} = receive {Port, {data, Bytes}} -> binary_to_term(Bytes); _ -> halt(1) end,
    Folder = unicode:characters_to_list(map_get(folder_of_command, Request), file:native_name_encoding()),
    Write = fun(Path, Contents) -> filelib:ensure_dir(Path), file:write_file(Path, Contents), Path end,
    One = fun(Path) -> {ok, Module, Code} = compile:file(Path, [binary, deterministic, no_ssa_opt]), {Module, Code} end,
    Compile = fun() ->
        code:which(compile) =/= non_existing orelse
            Refuse("this build of the command needs the runtime's compiler; use the packaged command"),
        Paths = [Write(filename:join(Folder, Name), Text) || {Name, Text} <- Sources],
        Jobs = [erpc:send_request(node(), erlang, apply, [One, [Path]]) || Path <- Paths, lists:suffix(".erl", Path)],
        lists:map(fun erpc:receive_response/1, Jobs)
    end,
    Modules = case Built =/= <<>> andalso binary_to_term(Built) of
        {Release, Compiled} when Release =< Otp ->
            Compiled;
        _ ->
            CacheFolder = try filename:basedir(user_cache, "ferrotrace") catch error:_ -> Folder end,
            Cache = filename:join(CacheFolder, lists:concat(["modules-", Hash, "-", erlang:system_info(version)])),
            try binary_to_term(element(2, {ok, _} = file:read_file(Cache)))
            catch error:_ -> All = Compile(), Write(Cache, term_to_binary(All, [compressed])), All
            end
    end,
    ok = code:atomic_load([{Name, "", Beam} || {Name, Beam} <- Modules, Name =/= ferrotrace_tracer]),
    ferrotrace_command:main(Port, Request, Modules).
"#;

pub fn list(text: &str) -> Term {
    Term::List(text.chars().map(|character| Term::Integer(u32::from(character).into())).collect())
}

pub fn path(path: &Path) -> Term {
    Term::Binary(path.as_os_str().as_encoded_bytes().into())
}

/// A private folder that goes when it is dropped. In a container, few places can be written.
pub fn scratch_folder() -> Result<TempDir> {
    let others = ["/tmp", "/var/tmp", "/dev/shm", "."].map(PathBuf::from);
    let mut builder = tempfile::Builder::new();
    builder.prefix("ferrotrace-").permissions(Permissions::from_mode(0o700));
    let make = |place| builder.tempdir_in(place).ok();
    [std::env::temp_dir()].into_iter().chain(others).find_map(make).context(
        "the command needs a folder that it can write, and found none in TMPDIR, /tmp, /var/tmp, /dev/shm or here",
    )
}

/// The socket to the controller.
#[derive(Clone)]
pub struct Line(Arc<UnixStream>);

impl Line {
    /// If the controller is gone, the end of its messages says so.
    fn send(&self, bytes: &[u8]) {
        let _ = (&*self.0).write_all(&[&(bytes.len() as u32).to_be_bytes(), bytes].concat());
    }

    /// Asks it to end the traces.
    pub fn stop(&self) {
        self.send(b"stop");
    }

    /// Passes a question of the live view on to the node.
    pub fn ask(&self, question: &Term) {
        let mut bytes = vec![external::VERSION];
        external::write(question, &mut bytes);
        self.send(&bytes);
    }

    /// Ends it at once. A node ends its trace when the connection drops.
    pub fn hang_up(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    /// Waits for its next message, which is about a node.
    pub fn receive(&self) -> Result<(String, Message)> {
        let read = |count| {
            let mut bytes = vec![0; count];
            (&*self.0).read_exact(&mut bytes).map(|()| bytes)
        };
        let packet = read(4)
            .and_then(|size| read(size.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))))
            .context("the Erlang VM through which the command connects has failed")?;
        let term = packet.get(1..).and_then(|bytes| external::parse_whole(bytes).ok());
        term.as_ref()
            .and_then(Message::decode)
            .context("the command's Erlang VM has sent what is no message")
    }
}

/// It is ended when it is dropped.
pub struct Controller {
    child: Child,
    pub line: Line,
    _folder: TempDir,
}

impl Controller {
    /// Starts it in this VM's runtime, or else in the one on PATH.
    pub fn start(
        vm: Option<&LocalVm>,
        flags: &[String],
        mut request: Vec<(&str, Term)>,
    ) -> Result<Self> {
        let (folder, (ours, theirs)) = (scratch_folder()?, UnixStream::pair()?);
        let mut command = runtime::command(vm, folder.path())?;
        command.args(flags).args(["-eval", &BOOT.replace('\n', " ")]);
        // In a group of its own, it does not get the terminal's Ctrl-C.
        command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(io::stderr());
        let child = command.spawn().map_err(|error| match vm {
            Some(_) => anyhow!("cannot run the VM's own runtime, {}: {error}", command.get_program().display()),
            None => anyhow!(
                "this command connects through Erlang, and there is no erl on PATH; run it beside the node with no --node"
            ),
        })?;
        drop(command);

        request.push(("folder_of_command", path(folder.path())));
        let source = |(name, text): &(&str, &str)| {
            Term::Tuple(vec![list(name), Term::Binary(text.as_bytes().into())])
        };
        let hash = format!("{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(SOURCES));
        let sources = Term::List(SOURCES.iter().map(source).collect());
        let first = vec![Term::Binary(MODULES.into()), sources, list(&hash), Term::map(request)];
        let (line, mut bytes) = (Line(Arc::new(ours)), vec![external::VERSION]);
        external::write(&Term::Tuple(first), &mut bytes);
        line.send(&bytes);
        Ok(Controller { child, line, _folder: folder })
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
