//! The Erlang VMs on this machine, and how each was started, as Linux's `/proc` has it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use ferrotrace_format::{Term, external};

use super::erl_flags::ErlFlags;

const MAX_BOOT_BYTES: u64 = 16 << 20;

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

#[derive(Debug, Clone)]
pub struct LocalVm {
    pub pid: u32,
    /// The real, effective, saved and file system ids. They differ in a program that has changed its user.
    user: Option<String>,
    /// As they were given, since a cookie need not be UTF-8.
    arguments: Vec<OsString>,
    pub flags: ErlFlags,
}

/// It is not clear which VM is meant.
#[derive(Debug)]
pub struct SeveralVms(pub Vec<String>);

impl fmt::Display for SeveralVms {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} Erlang VMs are running here; choose one with its flag", self.0.len())
    }
}

impl std::error::Error for SeveralVms {}

fn folder_of(pid: u32) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

/// The strings of a file in which each ends with a NUL.
fn strings(path: &Path) -> Vec<OsString> {
    let bytes = fs::read(path).unwrap_or_default();
    let all = bytes.strip_suffix(&[0]).unwrap_or_default().split(|&byte| byte == 0);
    all.map(|string| OsStr::from_bytes(string).into()).collect()
}

fn status(pid: u32, key: &str) -> Option<String> {
    let status = fs::read_to_string(folder_of(pid).join("status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(key))?.trim().into())
}

/// The folder that a process sees as `/`.
fn root_of(pid: u32) -> Option<(u64, u64)> {
    fs::metadata(folder_of(pid).join("root")).ok().map(|root| (root.dev(), root.ino()))
}

/// The process, its parent, and so on.
fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |&pid| status(pid, "PPid:")?.parse().ok())
}

impl LocalVm {
    /// `erl` gives every VM the folders of its runtime as flags.
    fn read(pid: u32) -> Option<Self> {
        let arguments = strings(&folder_of(pid).join("cmdline"));
        let flags = ErlFlags::new(arguments.iter().map(|word| word.to_string_lossy().into()));
        flags.value("-root").and(flags.value("-bindir"))?;
        let user = status(pid, "Uid:");
        Some(LocalVm { pid, user, arguments, flags })
    }

    /// Every user's.
    fn running() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(LocalVm::read).collect()
    }

    /// The same without those that only serve as clients, such as remote shells and `mix ferrotrace`.
    fn all() -> Vec<Self> {
        let (mut all, ancestors) =
            (LocalVm::running(), HashSet::<u32>::from_iter(lineage(std::process::id())));
        all.retain(|vm| {
            let has = |word: &str| vm.arguments.iter().any(|argument| argument == word);
            let is_client = ["-remsh", "--remsh", "--rpc-eval"].into_iter().any(has)
                || vm.flags.value("-dist_listen") == Some("false");
            !is_client && (vm.given_name().is_some() || !ancestors.contains(&vm.pid))
        });
        all.sort_by_key(|vm| vm.pid);
        all
    }

    /// The command runs a program that a VM's flags name. So it goes only by one that nobody else can have
    /// started: this user's, and not in a container of its own.
    pub fn is_own(&self) -> bool {
        let own = std::process::id();
        self.user.is_some() && self.user == status(own, "Uid:") && root_of(self.pid) == root_of(own)
    }

    pub fn require_own(self) -> Result<Self> {
        ensure!(
            self.is_own(),
            "the VM with the process id {} is another user's, or in a container; run the command as its user and beside it, or give only --node. With its --os-pid, profile and dump read it from outside",
            self.pid
        );
        Ok(self)
    }

    pub fn with_pid(pid: u32) -> Result<Self> {
        LocalVm::read(pid).with_context(|| {
            format!(
                "no Erlang VM has the process id {pid} here; leave --os-pid out to have it found"
            )
        })
    }

    /// This user's VM of that name, if there is just one.
    pub fn named(node: &str, host: &str) -> Option<Self> {
        let mut all = LocalVm::all();
        all.retain(|vm| vm.is_own() && vm.name(host).as_deref() == Some(node));
        all.pop().filter(|_| all.is_empty())
    }

    /// The one that this user runs, or else the one that there is.
    pub fn the_only(host: &str) -> Result<Self> {
        let (own, others): (Vec<_>, Vec<_>) = LocalVm::all().into_iter().partition(LocalVm::is_own);
        let mut all = if own.is_empty() { others } else { own };
        if all.len() > 1 {
            let line = |vm: &LocalVm| {
                let name = vm.name(host).or(vm.given_name().map(String::from));
                format!(
                    "--os-pid {:<8} {}",
                    vm.pid,
                    name.as_deref().unwrap_or("(no name in its flags)")
                )
            };
            bail!(SeveralVms(all.iter().map(line).collect()));
        }
        all.pop()
            .context("no Erlang VM was found on this machine; name the node with --node NAME@HOST")
    }

    /// The VMs among a process and its descendants, without those that another of them has started.
    pub fn under(pid: u32) -> Vec<Self> {
        let mut all = LocalVm::running();
        let pids = HashSet::<u32>::from_iter(all.iter().map(|vm| vm.pid));
        all.retain(|vm| {
            let mut up_to_the_next_vm =
                lineage(vm.pid).take_while(|one| *one == vm.pid || !pids.contains(one));
            up_to_the_next_vm.any(|one| one == pid)
        });
        all
    }

    /// A path as it sees it, as a path here.
    pub fn path_here(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(from_root) => folder_of(self.pid).join("root").join(from_root),
            Err(_) => folder_of(self.pid).join("cwd").join(path),
        }
    }

    /// `erl` looks for it in the working folder, and then in the runtime's own.
    pub fn boot_file(&self) -> PathBuf {
        let name = PathBuf::from(format!("{}.boot", self.flags.value("-boot").unwrap_or("start")));
        let root = Path::new(self.flags.value("-root").unwrap_or_default());
        if self.path_here(&name).is_file() { name } else { root.join("bin").join(name) }
    }

    /// The term in that file.
    pub fn boot_script(&self) -> Option<Term> {
        // Its owner can put anything there, such as a link to a file of the kernel's that never ends.
        let is_plain =
            |file: fs::Metadata| file.is_file() && (1..MAX_BOOT_BYTES).contains(&file.len());
        let path = Some(self.path_here(&self.boot_file()));
        let path = path.filter(|path| path.metadata().is_ok_and(is_plain))?;
        external::parse_whole(fs::read(path).ok()?.get(1..)?).ok()
    }

    pub fn given_name(&self) -> Option<&str> {
        self.flags.value("-name").or(self.flags.value("-sname"))
    }

    /// `None` where only the node knows: it was named after its start, or has found its long host name itself.
    pub fn name(&self, host: &str) -> Option<String> {
        match self.given_name()? {
            whole if whole.contains('@') => Some(whole.into()),
            short => self.flags.value("-sname").map(|_| format!("{short}@{host}")),
        }
    }

    /// The cookie in its flags. With two values, that flag is for another node.
    pub fn given_cookie(&self) -> Option<Vec<u8>> {
        let is_flag =
            |word: Option<&OsString>| word.is_none_or(|word| word.as_bytes().starts_with(b"-"));
        let place = (0..self.arguments.len()).find(|&place| {
            self.arguments[place] == "-setcookie" && is_flag(self.arguments.get(place + 2))
        })?;
        Some(self.arguments.get(place + 1)?.as_bytes().into())
    }

    /// As it was at the VM's start.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let pair = |entry: OsString| {
            let (name, value) =
                entry.as_bytes().split_at(entry.as_bytes().iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        strings(&folder_of(self.pid).join("environ")).into_iter().filter_map(pair).collect()
    }

    /// The paths in its flags start from here.
    pub fn working_folder(&self) -> PathBuf {
        let folder = fs::read_link(folder_of(self.pid).join("cwd")).ok();
        folder.filter(|folder| folder.is_dir()).unwrap_or("/".into())
    }

    /// The TCP ports on which it listens.
    pub fn ports(&self) -> Vec<u16> {
        let descriptors =
            fs::read_dir(folder_of(self.pid).join("fd")).into_iter().flatten().flatten();
        let targets: HashSet<_> =
            descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let port = |line: &str| {
            let fields = Vec::from_iter(line.split_whitespace());
            let socket = PathBuf::from(format!("socket:[{}]", fields.get(9)?));
            let port = u16::from_str_radix(fields[1].rsplit(':').next()?, 16).ok()?;
            (fields[3] == LISTENING && targets.contains(&socket)).then_some(port)
        };
        let table = |name| {
            fs::read_to_string(folder_of(self.pid).join("net").join(name)).unwrap_or_default()
        };
        ["tcp", "tcp6"].map(table).iter().flat_map(|table| table.lines().filter_map(port)).collect()
    }
}
