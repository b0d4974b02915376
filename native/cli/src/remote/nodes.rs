//! The flags that say which nodes a command is for, and all that it takes to reach those.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ferrotrace_analysis::driver::Route;
use ferrotrace_format::Term;

use super::controller::{self, Controller, list};
use super::erl_flags::ErlFlags;
use super::local_vm::LocalVm;
use super::message::{Message, Outcome};
use super::{cookie, options, runtime};

const DEFAULT_TIMEOUT_MS: i64 = 10_000;

/// The heading of these flags in the help.
pub const REACHING: &str = "Reaching nodes";

#[derive(clap::Args, Clone)]
pub struct Nodes {
    /// A node: name@host, name@host.domain, or a name on this host. Can be repeated [default: $RELEASE_NODE, or your one VM here]
    #[arg(long, help_heading = REACHING, value_delimiter = ',', value_parser = node)]
    node: Vec<String>,
    /// The VM with this process id. Its name, cookie, settings and runtime are taken from the process
    #[arg(long, help_heading = REACHING, value_name = "N")]
    os_pid: Option<u32>,
    /// Where the node listens, for a tunnel or a node with no epmd
    #[arg(long, help_heading = REACHING, value_name = "HOST:PORT", value_parser = address)]
    address: Option<(String, u16)>,
    #[command(flatten)]
    cookie: cookie::Cookie,
    /// How long a node may stay silent [default: 10s]
    #[arg(long, help_heading = REACHING, value_name = "DURATION", value_parser = options::milliseconds)]
    timeout: Option<i64>,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
}

/// The nodes that the flags stand for, and the way to them.
pub struct Targets {
    /// In order, and each once.
    pub names: Vec<String>,
    pub route: Route,
    pub is_json: bool,
    /// The node's own process, where its settings and its runtime are used.
    vm: Option<LocalVm>,
    address: Option<(String, u16)>,
    cookie: Box<[u8]>,
    timeout: i64,
}

pub fn host() -> String {
    gethostname::gethostname().to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// Also as Erlang and Elixir write it: `'app@host'`, `:"app@host"`.
fn node(text: &str) -> Result<String, String> {
    let bare = text.trim().trim_start_matches(':').trim_matches(['\'', '"']);
    let (name, host) =
        bare.split_once('@').map_or((bare, host()), |(name, host)| (name, host.into()));
    let is_word = |part: &str| {
        !part.is_empty()
            && !part
                .contains(|one: char| one.is_whitespace() || one.is_control() || "@/".contains(one))
    };
    let is_name = is_word(name) && is_word(&host) && name.len() + host.len() < 255;
    is_name
        .then(|| format!("{name}@{host}"))
        .ok_or("expected a node's name, such as app@host".into())
}

fn address(text: &str) -> Result<(String, u16), String> {
    let parts = text.trim().rsplit_once(':').filter(|(host, _)| !host.is_empty());
    let parts = parts
        .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).into(), port.parse().ok()?)));
    parts.ok_or("expected a host and a port, such as 127.0.0.1:9100".into())
}

fn host_of(node: &str) -> &str {
    node.rsplit('@').next().unwrap_or_default()
}

impl Nodes {
    pub fn is_given(&self) -> bool {
        !self.node.is_empty() || self.os_pid.is_some()
    }

    /// The names that are known so far, and the VM here that is meant.
    fn choose(&self) -> Result<(Vec<String>, Option<LocalVm>)> {
        let names = Vec::from_iter(BTreeSet::from_iter(self.node.iter().cloned()));
        let of_release = env::var("RELEASE_NODE").ok().and_then(|name| node(&name).ok());
        Ok(match (self.os_pid, &names[..], of_release) {
            (Some(pid), _, _) => (names, Some(LocalVm::with_pid(pid)?)),
            (None, [], None) => (names, Some(LocalVm::the_only(&host())?)),
            (None, [], Some(name)) => (vec![name.clone()], LocalVm::named(&name, &host())),
            // A node here and one behind a tunnel can have the same name, so the process is the last resort.
            (None, [name], _) if !runtime::has_erl_on_path() || !self.cookie.is_known() => {
                let vm = LocalVm::named(name, &host());
                (names, vm)
            }
            (None, _, _) => (names, None),
        })
    }

    fn route(&self, vm: Option<&LocalVm>) -> Route {
        let by_pid = vm.filter(|_| self.os_pid.is_some() || self.node.is_empty());
        let bracketed =
            |host: &str| if host.contains(':') { format!("[{host}]") } else { host.into() };
        let flags = [
            ("--os-pid", by_pid.map(|vm| vm.pid.to_string())),
            (
                "--address",
                self.address.as_ref().map(|(host, port)| format!("{}:{port}", bracketed(host))),
            ),
            (
                "--cookie-file",
                self.cookie.cookie_file.as_ref().map(|path| path.display().to_string()),
            ),
            ("--timeout", self.timeout.map(|ms| format!("{ms}ms"))),
        ];
        let words = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        Route {
            names_the_node: by_pid.is_some() && self.node.is_empty(),
            flags: words.flatten().collect(),
            launched: Vec::new(),
        }
    }

    /// The VM on this machine that the flags stand for, whoever runs it, if they stand for one.
    pub fn local_vm(&self) -> Result<Option<LocalVm>> {
        if self.node.len() > 1 || self.address.is_some() && self.os_pid.is_none() {
            return Ok(None);
        }
        Ok(match self.choose()? {
            (names, None) if names.len() == 1 => LocalVm::named(&names[0], &host()),
            (_, vm) => vm,
        })
    }

    /// From now on they stand for this VM alone.
    pub fn pin(&mut self, vm: &LocalVm) {
        self.os_pid = Some(vm.pid);
    }

    pub fn has_os_pid(&self) -> bool {
        self.os_pid.is_some()
    }

    pub fn targets(&self) -> Result<Targets> {
        let (names, vm) = self.choose()?;
        let vm = vm.map(LocalVm::require_own).transpose()?;
        ensure!(
            names.len() < 2 || (self.os_pid.is_none() && self.address.is_none()),
            "--os-pid and --address are for one node; run the command for each"
        );
        let is_long = |node: &&String| host_of(node).contains('.');
        if let Some((long, short)) =
            names.iter().find(is_long).zip(names.iter().find(|node| !is_long(node)))
        {
            bail!(
                "{long} is a long name and {short} a short one, which cannot be mixed; run the command for each kind"
            );
        }
        let cookie = self.cookie.read(vm.as_ref())?;
        let mut targets = Targets {
            names,
            route: self.route(vm.as_ref()),
            is_json: self.json,
            vm,
            address: self.address.clone(),
            cookie: cookie.clone().unwrap_or_default(),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT_MS),
        };
        if let Some(vm) = targets.vm.as_ref().filter(|_| targets.names.is_empty()) {
            targets.names = vec![vm.name(&host()).map_or_else(|| targets.ask_name(vm), Ok)?];
        }
        cookie.context("there is no cookie; give --cookie-file, set FERROTRACE_COOKIE, or put it in ~/.erlang.cookie")?;
        Ok(targets)
    }
}

impl Targets {
    /// For a VM whose flags do not have it.
    fn ask_name(&self, vm: &LocalVm) -> Result<String> {
        let ports =
            Term::List(vm.ports().into_iter().map(|port| Term::Integer(port.into())).collect());
        let controller = self.start(vec![("command", Term::atom("identify")), ("ports", ports)])?;
        match controller.line.receive()?.1 {
            Message::Named(name) => Ok(name),
            Message::Outcome(Outcome::Failed { error, .. }) => {
                bail!("--os-pid {}: {error}", vm.pid)
            }
            _ => bail!(
                "the name of the VM with the process id {} is unknown; give it in --node",
                vm.pid
            ),
        }
    }

    /// Starts a controller that can reach the nodes, and gives it the request.
    pub fn start(&self, mut request: Vec<(&'static str, Term)>) -> Result<Controller> {
        let (mut flags, mut folder) = (ErlFlags::of_environment(), PathBuf::new());
        if let Some(vm) = &self.vm {
            (flags, folder) = (vm.flags.clone().or(&flags), vm.working_folder());
        }
        let hosts = Vec::from_iter(self.names.iter().map(|node| host_of(node)));
        let is_ipv6 = match &self.address {
            Some((host, _)) => host.contains(':'),
            None => hosts.iter().any(|host| host.contains(':')),
        };
        let mut words = flags.for_connecting(self.address.is_some());
        if is_ipv6 && flags.value("-proto_dist").is_none() {
            words.extend(["-proto_dist", "inet6_tcp"].map(String::from));
        }
        if let Some((host, port)) = &self.address {
            words.extend(["-epmd_module", "ferrotrace_epmd"].map(String::from));
            request.push(("address", Term::Tuple(vec![list(host), Term::Integer((*port).into())])));
        }
        let configs = flags.configs(&folder);
        request.extend([
            ("nodes", Term::List(self.names.iter().map(|node| Term::atom(node)).collect())),
            ("host", list(&host())),
            ("long", Term::atom(&hosts.iter().any(|host| host.contains('.')).to_string())),
            ("cookie", Term::Binary(self.cookie.clone())),
            ("configs", Term::List(configs.iter().map(|path| controller::path(path)).collect())),
            ("timeout", Term::Integer(self.timeout)),
        ]);
        Controller::start(self.vm.as_ref(), &words, request)
    }
}
