//! What some processes are doing, as far as the innermost frames of their stack say.

use ferrotrace_format::records::Wait;

/// So many frames are looked at.
const FRAMES: usize = 4;

/// What they wait for, if they wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    /// Any message, in the loop of one of OTP's behaviours or in hibernation.
    Idle,
    /// A message, in a `receive` that says no more.
    Message,
    /// The answer of another process.
    Call,
    /// The end of `sys:suspend/1`.
    Paused,
    /// A time.
    Sleep,
    /// A lock of `global` or of Mnesia.
    Lock,
    /// A client, on a listening socket.
    Accept,
    /// The other end of a socket, to take a connection.
    Connect,
    /// Bytes from a socket.
    Read,
    /// Room in a socket.
    Write,
    /// The VM has suspended them, as it does those that send to a full link.
    Suspended,
    /// A program of the OS.
    Program,
    /// The OS, on a dirty I/O scheduler.
    File,
    /// They run, or wait for a scheduler.
    Running,
}

impl Activity {
    /// As a row of a request has it.
    pub fn phrase(self) -> &'static str {
        match self {
            Activity::Idle | Activity::Message => "waiting for a message",
            Activity::Call => "waiting for an answer",
            Activity::Paused | Activity::Suspended => "suspended",
            Activity::Sleep => "sleeping",
            Activity::Lock => "waiting for a lock",
            Activity::Connect => "waiting on a socket to connect",
            Activity::Accept | Activity::Read => "waiting on a socket",
            Activity::Write => "waiting on a socket for room",
            Activity::Program => "waiting for a program",
            Activity::File => "waiting for a file",
            Activity::Running => "running",
        }
    }

    /// What the processes of a record do.
    pub fn of(wait: &Wait) -> Self {
        let frames = Vec::from_iter(wait.stack.iter().take(FRAMES).map(|place| &place.function));
        let is_in = |modules: &[&str], names: &[&str]| {
            frames.iter().any(|function| {
                modules.contains(&&*function.module)
                    && names.iter().any(|name| function.name.starts_with(name))
            })
        };
        let at_socket = |names| {
            is_in(&["prim_inet", "socket", "ssl", "ssl_gen_statem", "gen_tcp_socket"], names)
        };
        let is_waiting = wait.is_waiting();
        let tests = [
            (is_in(&["prim_file"], &[""]) && !is_waiting, Activity::File),
            (!is_waiting, Activity::Running),
            (wait.idle, Activity::Idle),
            (at_socket(&["accept", "transport_accept"]), Activity::Accept),
            (at_socket(&["connect", "handshake"]), Activity::Connect),
            (at_socket(&["recv"]), Activity::Read),
            (at_socket(&["send"]) || is_in(&["tls_sender"], &["send"]), Activity::Write),
            (&*wait.status == "suspended", Activity::Suspended),
            (is_in(&["global"], &["random_sleep", "set_lock"]), Activity::Lock),
            (is_in(&["mnesia_locker"], &["receive", "l_request", "rec_requests"]), Activity::Lock),
            (is_in(&["mnesia_tm"], &["restart"]), Activity::Lock),
            (is_in(&["timer", "Elixir.Process", "gleam_erlang_ffi"], &["sleep"]), Activity::Sleep),
            (is_in(&["sys"], &["suspend_loop"]), Activity::Paused),
            (is_in(&["os", "Elixir.System"], &["get_data", "cmd", "do_port"]), Activity::Program),
            // A process at the top of its own loop may only watch what it monitors.
            (wait.calling || wait.on.is_some() && wait.stack.len() > 2, Activity::Call),
        ];
        tests
            .into_iter()
            .find(|(is_so, _)| *is_so)
            .map_or(Activity::Message, |(_, activity)| activity)
    }
}
